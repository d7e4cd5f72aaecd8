// A route that is ready to run: its kernels are loaded, its weights uploaded and its CPU legs prepared.
#pragma once

#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "engine/cuda/run/kernel_sequence.h"
#include "engine/cuda/run/route.h"
#include "engine/cuda/run/weights.h"
#include "engine/cuda/run/workspace.h"
#include "engine/device.h"

namespace tfgraft::native::cuda {

/// A kernel has met a value that TensorFlow would refuse.
struct BadValue : std::exception {};

class RoutedPlan {
 public:
  /// All that it refers to must outlive this. Throws GpuError, and what the CPU throws for its legs.
  RoutedPlan(const Plan& plan, Route route, Device& cpu, Weights& weights, WorkspacePool& workspaces, int threads);

  /// As PreparedPlan::run. It also throws GpuError and BadValue.
  PreparedPlan::Outcome run(std::span<char* const> tensors, std::span<StepClock> clocks) const;
  /// For a place among the plan's costs.
  bool has_kernels_for(size_t step) const { return steps_with_kernels_[step]; }

 private:
  class Call;

  /// One of the two is null.
  struct ReadyLeg {
    std::unique_ptr<KernelSequence> kernels;
    std::unique_ptr<PreparedPlan> on_cpu;
  };

  const Plan& plan_;
  Route route_;
  int threads_;
  std::vector<Handle> functions_;
  /// By buffer. Null for all but weights.
  std::vector<char*> weight_addresses_;
  std::vector<ReadyLeg> legs_;
  std::vector<bool> steps_with_kernels_;
  WorkspacePool& workspaces_;
};

}  // namespace tfgraft::native::cuda
