// Where the engine's time goes, step by step, for the whole process. Nothing is recorded until a host starts a profile.
#pragma once

#include "engine/device.h"

namespace tfgraft::native {

/// The totals of one step at one shape. The names are copies, since a model may be unloaded before they are read.
struct StepTotal {
  std::string node;
  std::string kind;
  /// Of its first output.
  Sizes sizes;
  bool is_on_gpu = false;
  /// Of all threads together, or of the GPU.
  int64_t nanoseconds = 0;
  double multiply_adds = 0;
  int64_t bytes = 0;
};

/// Forgets what was recorded before.
void start_profile();
bool is_profiling();
/// `plan` is null for a step that no plan holds.
void record_call(std::span<const StepCost> costs, std::span<const StepClock> clocks,
                 const PreparedPlan* plan = nullptr);
/// In the order in which the steps first ran.
std::vector<StepTotal> finish_profile();

}  // namespace tfgraft::native
