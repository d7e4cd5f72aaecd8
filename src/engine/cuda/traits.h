#pragma once

#include <cstdint>

namespace tfgraft::native::cuda {

/// Compute capabilities, as ten times the major number plus the minor one.
constexpr int kTuring = 75;
constexpr int kAmpere = 80;
constexpr int kHopper = 90;

/// What the choice of kernels depends on.
struct GpuTraits {
  int capability;
  int64_t multiprocessors;
  /// The most shared memory that one block may have.
  int64_t shared_bytes;
};

}  // namespace tfgraft::native::cuda
