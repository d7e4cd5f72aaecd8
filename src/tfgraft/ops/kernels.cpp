#include "tfgraft/ops/kernels.h"

#include <utility>

namespace tfgraft {

Ints strides_of(const Ints& sizes) {
  Ints strides(sizes.size(), 1);
  for (size_t axis = sizes.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * sizes[axis - 1];
  return strides;
}

Tensor strided_copy(const Tensor& source, const Ints& sizes, const Ints& strides, int64_t offset) {
  if (!source.is_plain()) return {};
  const auto width = static_cast<int64_t>(byte_width(source.dtype()));
  std::string bytes(checked_product(sizes).value() * width, '\0');
  const char* from = source.bytes().data();
  const int64_t row = sizes.empty() ? 1 : sizes.back();
  const int64_t step = sizes.empty() ? 1 : strides.back();
  Ints position(sizes.size());
  for (char* to = bytes.data(); to != bytes.data() + bytes.size(); to += row * width) {
    if (step == 1) {
      std::memcpy(to, from + (offset * width), row * width);
    } else if (width == sizeof(float)) {
      for (int64_t i = 0; i < row; ++i)
        std::memcpy(to + (i * width), from + ((offset + i * step) * width), sizeof(float));
    } else {
      for (int64_t i = 0; i < row; ++i) std::memcpy(to + (i * width), from + ((offset + i * step) * width), width);
    }
    for (int64_t axis = std::ssize(sizes) - 2; axis >= 0; --axis) {
      offset += strides[axis];
      if (++position[axis] < sizes[axis]) break;
      offset -= strides[axis] * sizes[axis];
      position[axis] = 0;
    }
  }
  return Tensor::from_bytes(source.dtype(), sizes, std::move(bytes));
}

Tensor broadcast_to(const Tensor& source, const Ints& sizes) {
  if (source.size() == checked_product(sizes)) return source.reshaped(sizes);
  if (source.size() == 1) return filled(source, sizes);
  Ints strides = strides_of(source.dims());
  for (int axis = 0; axis < source.rank(); ++axis) {
    if (source.dims()[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), sizes.size() - strides.size(), 0);
  return strided_copy(source, sizes, strides);
}

Tensor transpose(const Tensor& source, const Ints& permutation) {
  const Ints source_strides = strides_of(source.dims());
  Ints sizes;
  Ints strides;
  for (const int64_t axis : permutation) {
    sizes.push_back(source.dims().at(axis));
    strides.push_back(source_strides[axis]);
  }
  return strided_copy(source, sizes, strides);
}

Tensor take(const Tensor& source, int axis, const Ints& positions) {
  if (!source.is_plain()) return {};
  Ints sizes = source.dims();
  const int64_t length = std::exchange(sizes[axis], std::ssize(positions));
  const int64_t outer = checked_product(std::span(sizes).first(axis)).value();
  const int64_t inner = strides_of(sizes)[axis] * static_cast<int64_t>(byte_width(source.dtype()));
  const std::string_view from = source.bytes();
  std::string bytes;
  for (int64_t block = 0; inner > 0 && !positions.empty() && block < outer; ++block) {
    for (const int64_t position : positions) {
      if (position < 0) {
        bytes.append(inner, '\0');
      } else {
        bytes += from.substr((block * length + position) * inner, inner);
      }
    }
  }
  return Tensor::from_bytes(source.dtype(), sizes, std::move(bytes));
}

Tensor filled(const Tensor& scalar, Ints sizes) {
  if (!scalar.is_plain()) return {};
  const bool empty = checked_product(sizes) == 0;
  return Tensor::from_bytes(scalar.dtype(), std::move(sizes), empty ? "" : std::string(scalar.bytes()));
}

}  // namespace tfgraft
