#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "engine/device.h"

namespace tfgraft::native::cuda {

/// A whole plan on the CPU, for a caller whose tensors may lie in device memory.
class CpuFallback {
 public:
  /// Both must outlive this.
  CpuFallback(const Plan& plan, Device& cpu, int threads) : plan_(plan), cpu_(cpu), threads_(threads) {}

  /// It is made on first use, since the CPU then packs its own copy of the weights.
  const PreparedPlan& prepared() const;
  /// As PreparedPlan::run. It throws GpuError if a tensor in device memory cannot be reached.
  PreparedPlan::Outcome run(std::span<char* const> tensors, std::span<StepClock> clocks) const;

 private:
  const Plan& plan_;
  Device& cpu_;
  int threads_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<PreparedPlan> prepared_;
};

}  // namespace tfgraft::native::cuda
