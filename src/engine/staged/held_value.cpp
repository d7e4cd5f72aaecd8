#include "engine/staged/held_value.h"

#include <algorithm>

namespace tfgraft::native {
namespace {

/// Copies `length` positions of the axis, from the start of that axis in one tensor to position `at` in the other.
void copy_along(int axis, const HostTensor& from, int64_t length, const HostTensor& to, int64_t at) {
  const int64_t outer = count_of(part_of(to.sizes, 0, axis));
  const int64_t bytes_each = count_of(part_of(to.sizes, axis + 1, to.rank())) * to.width();
  for (int64_t i = 0; length * bytes_each > 0 && i < outer; ++i) {
    std::copy_n(from.data + (i * from.sizes[axis] * bytes_each), length * bytes_each,
                to.data + (((i * to.sizes[axis]) + at) * bytes_each));
  }
}

}  // namespace

Sizes HeldValue::strides() const {
  if (!growing) return {};
  Layout layout{tensor.sizes, Layout::dense(growing->whole.sizes).strides};
  return layout.is_dense() ? Sizes() : std::move(layout.strides);
}

HostTensor HeldValue::dense() const {
  if (strides().empty()) return tensor;
  HostTensor copy = HostTensor::allocate(tensor.type, tensor.sizes);
  copy_along(growing->axis, growing->whole, tensor.sizes[growing->axis], copy, 0);
  return copy;
}

HeldValue append(const HeldValue& first, std::span<const HostTensor> rest, int64_t given_axis) {
  const int axis = axis_of(given_axis, first.tensor.rank());
  const int64_t old_length = first.tensor.sizes[axis];
  Sizes sizes = first.tensor.sizes;
  for (const HostTensor& part : rest) {
    Sizes others = part.sizes;
    if (others.size() == sizes.size()) others[axis] = sizes[axis];
    require(part.type == first.tensor.type && part.type != Type::List && others == sizes,
            "the types or the shapes of the inputs differ");
    sizes[axis] += part.sizes[axis];
  }

  std::shared_ptr<GrowingBuffer> buffer = first.growing;
  if (!buffer || buffer->axis != axis || buffer->filled != old_length || buffer->whole.sizes[axis] < sizes[axis]) {
    // Doubling keeps the copies to as many elements as were appended.
    Sizes roomy = sizes;
    roomy[axis] = count_of(sizes) == 0 ? sizes[axis] : 2 * sizes[axis];
    buffer = std::make_shared<GrowingBuffer>(GrowingBuffer{HostTensor::allocate(first.tensor.type, roomy), axis});
    copy_along(axis, first.dense(), old_length, buffer->whole, 0);
  }
  buffer->filled = old_length;
  for (const HostTensor& part : rest) {
    copy_along(axis, part, part.sizes[axis], buffer->whole, buffer->filled);
    buffer->filled += part.sizes[axis];
  }
  return {{first.tensor.type, std::move(sizes), buffer->whole.data, buffer->whole.owner}, buffer};
}

}  // namespace tfgraft::native
