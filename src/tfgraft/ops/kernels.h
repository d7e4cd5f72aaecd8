#pragma once

// Building blocks of the constant kernels.

#include <cmath>
#include <optional>

#include "tfgraft/ir/tensor.h"

namespace tfgraft {

/// Row-major strides, in elements.
Ints strides_of(const Ints& sizes);
/// Reads `source` as a view with these sizes and strides. No tensor if its elements cannot be copied as bytes.
Tensor strided_copy(const Tensor& source, const Ints& sizes, const Ints& strides, int64_t offset = 0);
Tensor broadcast_to(const Tensor& source, const Ints& sizes);
Tensor transpose(const Tensor& source, const Ints& permutation);
/// Sees `source` as [outer, length, inner] around `axis` and picks these positions along it; -1 picks zeros.
Tensor take(const Tensor& source, int axis, const Ints& positions);
/// A tensor full of one value, which is stored once.
Tensor filled(const Tensor& scalar, Ints sizes);

/// Calls `kernel(T{})` for the types that arithmetic is folded in; no tensor for the others.
template <class Kernel>
Tensor with_number_type(DType dtype, Kernel&& kernel) {
  switch (dtype) {
    case DType::F32: return kernel(float{});
    case DType::F64: return kernel(double{});
    case DType::I32: return kernel(int32_t{});
    case DType::I64: return kernel(int64_t{});
    default: return {};
  }
}

/// TensorFlow flushes subnormal numbers on some devices and not on others, so arithmetic on them is left to it.
template <class T>
bool is_subnormal(T value) {
  if constexpr (std::is_floating_point_v<T>) return value != 0 && std::abs(value) < std::numeric_limits<T>::min();
  return false;
}

template <class T>
struct Unwrapped {
  using Type = T;
};
template <class T>
struct Unwrapped<std::optional<T>> {
  using Type = T;
};

/// Applies `function` to each element of tensors of the given sizes. It may decline by returning an empty optional.
template <class T, class Function, class... Tensors>
Tensor map_elements(const Ints& sizes, Function&& function, const Tensors&... tensors) {
  using Result = typename Unwrapped<decltype(function((tensors.template as<T>()[0])...))>::Type;
  bool declined = false;
  const Tensor result = Tensor::build<Result>(sizes, [&](std::span<Result> out) {
    [&](const auto... operands) {
      for (size_t i = 0; i < out.size(); ++i) {
        const std::optional<Result> value = function(operands[i]...);
        out[i] = value.value_or(Result{});
        declined |= !value || is_subnormal(out[i]) || (is_subnormal(operands[i]) || ...);
      }
    }(tensors.template as<T>()...);
  });
  return declined ? Tensor() : result;
}

}  // namespace tfgraft
