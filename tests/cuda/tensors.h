// Tensors of any type, for requests and answers.
#pragma once

#include <gtest/gtest.h>

#include <span>
#include <vector>

#include "engine/plan/layout.h"
#include "program/operation.h"

namespace tfgraft::native {

struct Tensor {
  /// Its bytes start as a pattern that no answer has.
  Tensor(Type type, Sizes sizes);

  int64_t count() const { return count_of(sizes); }
  int64_t bytes() const { return count() * width_of(type); }
  char* data() const { return reinterpret_cast<char*>(const_cast<int64_t*>(words.data())); }
  std::span<float> floats() const { return {reinterpret_cast<float*>(data()), static_cast<size_t>(count())}; }
  bool operator==(const Tensor&) const = default;

  Type type;
  Sizes sizes;
  std::vector<int64_t> words;
};
using Tensors = std::vector<Tensor>;

/// The numbers repeat until the tensor is full.
Tensor floats_of(const Sizes& sizes, const std::vector<float>& numbers);
Tensor integers_of(Type type, const Sizes& sizes, const Sizes& numbers);

/// From -1 to 1. No two calls give the same numbers.
Tensor random_floats(const Sizes& sizes);
/// From `low` up to, but without, `end`.
Tensor random_integers(Type type, const Sizes& sizes, int64_t low, int64_t end);

/// With a NaN and both infinities somewhere in each tensor of floats.
Tensors with_nan_and_infinities(Tensors tensors);

/// Each NaN and infinity must match, and all that is not a float. Other floats may differ by `tolerance` times the
/// largest that is expected in their tensor.
::testing::AssertionResult are_near(const Tensors& actual, const Tensors& expected, double tolerance);

/// The length of the difference over that of `expected`.
double relative_error(const Tensor& actual, const Tensor& expected);

}  // namespace tfgraft::native
