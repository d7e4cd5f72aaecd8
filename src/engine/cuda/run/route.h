// A plan cut into legs, each for the GPU or for the CPU, with a place for every buffer. It is plain data, made
// without the driver.
#pragma once

#include <optional>
#include <vector>

#include "engine/cuda/launching/builder.h"

namespace tfgraft::native::cuda {

/// Up to this size, a kernel that reads pinned memory across the bus is quicker than a copy by the driver.
constexpr int64_t kMostBytesOverBus = int64_t{1} << 20;

/// A buffer that is not the GPU's alone, nor one CPU leg's alone: a tensor of the caller, a known value, or one that
/// passes between legs. Copies between the host and the GPU go through its place in pinned memory.
struct SharedBuffer {
  BufferId id;
  int64_t pinned_offset;
  /// Nothing if no kernel uses it, or kernels use the pinned memory itself.
  std::optional<int64_t> arena_offset;
  /// Whether it holds anything when a call starts.
  bool is_given;
};

/// Neighbouring launches that one side runs.
struct Leg {
  struct Use {
    /// Its place among the shared buffers.
    size_t shared;
    bool writes;
  };

  std::vector<Use> uses;
  /// Of a leg for the GPU.
  std::vector<KernelCall> calls;
  /// Of a leg for the CPU.
  std::optional<PlanPart> part;
};

struct Route {
  bool uses_gpu() const;

  std::vector<Leg> legs;
  /// The position of each scratch buffer is its offset in the arena.
  CallResources resources;
  std::vector<SharedBuffer> shared;
  /// The place among the sources of the kernel that fetches small buffers from pinned memory.
  size_t copy_kernel = 0;
  int64_t arena_bytes = 0;
  /// The first word is for faults.
  int64_t pinned_bytes = 0;
};

/// Throws GpuError for a plan that only the CPU can run.
Route route_of(const Plan& given, const GpuTraits& gpu);

}  // namespace tfgraft::native::cuda
