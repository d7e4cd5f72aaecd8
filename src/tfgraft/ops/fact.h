#pragma once

#include <memory>
#include <optional>

#include "tfgraft/ir/tensor.h"
#include "tfgraft/ops/dim.h"

namespace tfgraft {

/// Integer tensors up to this many elements are followed element by element.
constexpr int64_t kMostSymbolicValues = 64;

/// What is proved of a value, for every run in which it is computed.
struct Fact {
  /// Absent if the rank is unknown.
  std::optional<Dims> dims;
  Tensor constant;
  /// The elements of a small integer tensor that is not wholly constant.
  std::shared_ptr<const Dims> symbolic;
  /// For a TensorList, or the flow of a TensorArray: what holds of every item.
  std::shared_ptr<const Fact> item;
  /// A list that nothing has been put into.
  bool empty_list = false;

  static Fact of(const Tensor& constant) { return {.dims = to_dims(constant.dims()), .constant = constant}; }
  static Fact of(const Shape& shape) { return shape.dims ? Fact{to_dims(*shape.dims)} : Fact{}; }

  /// -1 if unknown.
  int rank() const { return dims ? static_cast<int>(dims->size()) : -1; }
  Shape shape() const { return dims ? Shape{to_sizes(*dims)} : Shape{}; }
  /// The elements, each perhaps unknown, if the tensor has a small fixed size.
  std::optional<Dims> elements() const;
  /// Whether every element is a number or an expression.
  bool has_known_elements() const;
};

/// What holds of a value that is one or the other. Dimensions that differ become unknown.
Fact join(const Fact& a, const Fact& b);
/// Whether joining `other` into `fact` would change nothing.
bool covers(const Fact& fact, const Fact& other);

}  // namespace tfgraft
