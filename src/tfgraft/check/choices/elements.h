// Single elements of tensors of any type.
#pragma once

#include "tfgraft/ir/tensor.h"

namespace tfgraft {

inline bool are_alike(const Tensor& a, const Tensor& b) { return a.dtype() == b.dtype() && a.dims() == b.dims(); }

/// Whether the two functions below may be called.
inline bool has_elements(const Tensor& tensor) { return tensor.is_plain() || tensor.dtype() == DType::String; }

/// A string, or the bytes of a number.
inline std::string_view element_of(const Tensor& tensor, int64_t position) {
  const size_t width = byte_width(tensor.dtype());
  return width == 0 ? tensor.string_at(position) : tensor.bytes().substr(position * width, width);
}

inline Tensor elements_at(const Tensor& tensor, const Ints& positions, Ints dims) {
  std::string bytes;
  std::vector<std::string> strings;
  for (const int64_t position : positions) {
    if (tensor.is_plain()) {
      bytes += element_of(tensor, position);
    } else {
      strings.emplace_back(element_of(tensor, position));
    }
  }
  return tensor.is_plain() ? Tensor::from_bytes(tensor.dtype(), std::move(dims), std::move(bytes))
                           : Tensor::from_strings(std::move(dims), std::move(strings));
}

}  // namespace tfgraft
