// XLA's slices at positions that are data, with which exported decoders read and update their caches. A position that
// would put the slice outside its tensor is clamped.
#include <algorithm>

#include "engine/host/flow/flow_ops.h"

namespace tfgraft::native {
namespace {

/// Calls `visit(offset in the tensor, offset in the slice, bytes)` for each contiguous run of the slice.
void for_each_run(const HostTensor& whole, const HostTensor& positions, const Sizes& sizes, const auto& visit) {
  const Sizes starts = positions.ints();
  require(positions.rank() == 1 && starts.size() == whole.sizes.size() && sizes.size() == starts.size(),
          "the positions or the slice do not fit the rank");
  Layout part = Layout::dense(whole.sizes);
  for (int axis = 0; axis < whole.rank(); ++axis) {
    require(sizes[axis] >= 0 && sizes[axis] <= whole.sizes[axis], "the slice is larger than the tensor");
    part = part.sliced(axis, std::clamp<int64_t>(starts[axis], 0, whole.sizes[axis] - sizes[axis]), sizes[axis]);
  }
  if (part.count() == 0) return;
  // A run is the last axis that the slice does not fill, and all those after it.
  int run_axis = std::max(whole.rank() - 1, 0);
  while (run_axis > 0 && sizes[run_axis] == whole.sizes[run_axis]) --run_axis;
  const int64_t bytes = count_of(part_of(sizes, run_axis, whole.rank())) * whole.width();
  const Layout runs = part.axes(0, run_axis);
  const int64_t count = runs.count();
  for (int64_t i = 0; i < count; ++i) visit(runs.offset(i) * whole.width(), i * bytes, bytes);
}

HostTensors update_slice(HostCall& call) {
  const HostTensor& update = call.input(1);
  HostTensor result = std::move(call.inputs.front());
  require(update.type == result.type && result.type != Type::List, "the update has another type");
  if (!result.is_unshared()) {
    const HostTensor shared = std::exchange(result, HostTensor::allocate(update.type, result.sizes));
    std::copy_n(shared.data, shared.bytes(), result.data);
  }
  for_each_run(result, call.input(2), update.sizes, [&](int64_t in_whole, int64_t in_slice, int64_t bytes) {
    std::copy_n(update.data + in_slice, bytes, result.data + in_whole);
  });
  return {result};
}

HostTensors take_slice(HostCall& call) {
  const HostTensor& whole = call.input(0);
  const Sizes sizes = call.input(2).ints();
  require(whole.type != Type::List && std::ranges::equal(sizes, whole.sizes, std::less_equal<>()),
          "the slice is larger than the tensor");
  const HostTensor result = HostTensor::allocate(whole.type, sizes);
  for_each_run(whole, call.input(1), sizes, [&](int64_t in_whole, int64_t in_slice, int64_t bytes) {
    std::copy_n(whole.data + in_whole, bytes, result.data + in_slice);
  });
  return {result};
}

}  // namespace

std::vector<HostOp> slice_update_host_ops() {
  return {{"XlaDynamicUpdateSlice", as_it_is<update_slice>}, {"XlaDynamicSlice", as_it_is<take_slice>}};
}

}  // namespace tfgraft::native
