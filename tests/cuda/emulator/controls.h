// What the emulator exports for tests, besides CUDA's functions. Python can call these through ctypes.
#pragma once

#include <cstdint>

namespace tfgraft::emulator {

struct Counts {
  int64_t kernels_run;
  int64_t graphs_run;
  int64_t bytes_copied;
  /// What is held now.
  int64_t device_bytes;
  int64_t pinned_bytes;
  int64_t streams;
  int64_t graphs;
};

}  // namespace tfgraft::emulator

extern "C" {
[[gnu::visibility("default")]] void tfgraft_emulator_counts(tfgraft::emulator::Counts* counts);
/// Allocations fail if they would take the device's memory past this.
[[gnu::visibility("default")]] void tfgraft_emulator_limit_memory(int64_t bytes);
}
