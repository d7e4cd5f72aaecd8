#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "program/sizes.h"

namespace tfgraft::runtime {

using native::fits;
using native::Sizes;

/// A dense tensor that someone else owns.
struct Buffer {
  Sizes sizes;
  char* data = nullptr;
};

/// Gives the memory of an output, once its sizes are known. Called once for each output.
using Allocate = std::function<char*(size_t output, const Sizes& sizes)>;

inline int64_t element_count(const Sizes& sizes) {
  return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

/// "[2,?,3]"
inline std::string describe(const Sizes& sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : ",") + (size < 0 ? "?" : std::to_string(size));
  return '[' + text + ']';
}

inline std::string describe(const std::vector<Sizes>& shapes) {
  std::string text;
  for (const Sizes& sizes : shapes) text += (text.empty() ? "" : " ") + describe(sizes);
  return text;
}

}  // namespace tfgraft::runtime
