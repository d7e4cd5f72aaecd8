// A value between two stages.
#pragma once

#include "engine/host/host_tensor.h"

namespace tfgraft::native {

/// Memory with room to grow along one axis.
struct GrowingBuffer {
  HostTensor whole;
  int axis;
  /// How much of that axis has been written.
  int64_t filled;
};

struct HeldValue {
  /// With `growing`, its elements lie as those of the whole buffer do, and may so have gaps.
  HostTensor tensor;
  std::shared_ptr<GrowingBuffer> growing;

  /// Empty if the elements are dense.
  Sizes strides() const;
  /// The tensor, or a dense copy of it.
  HostTensor dense() const;
};

/// Concat, for a value that is joined to again and again. Only the parts after the first are copied, unless the first
/// has no room left, or has been appended to before. Throws std::invalid_argument if TensorFlow would refuse the parts.
HeldValue append(const HeldValue& first, std::span<const HostTensor> rest, int64_t axis);

}  // namespace tfgraft::native
