#pragma once

#include "engine/system/pool.h"
#include "kernels/kernels.h"

namespace tfgraft::native {

/// What plans are fitted to. Nothing of it is stored with a model.
struct Machine {
  const Kernels* kernels;
  /// Of one core's second cache.
  int64_t cache_bytes;
  RunTasks run_tasks = run_on_pool;
};

/// Throws std::invalid_argument if TFGRAFT_ISA or TFGRAFT_CACHE_KIB is set to something that it cannot be.
Machine this_machine();

/// The most multiply-adds that one core does in a second.
double measure_peak_multiply_adds(const Kernels& kernels);

}  // namespace tfgraft::native
