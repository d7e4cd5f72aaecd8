#pragma once

#include <map>
#include <mutex>
#include <span>

#include "engine/cuda/driver/resources.h"
#include "engine/cuda/launching/builder.h"

namespace tfgraft::native::cuda {

/// A program's constants on the GPU. Each form is made and uploaded once, for all plans. Narrow weights are widened.
class Weights {
 public:
  explicit Weights(std::span<const Constant> constants) : constants_(constants) {}

  /// Any number of threads may call this at once, each with a ContextScope. Throws GpuError.
  char* address_of(const WeightForm& form);

 private:
  std::span<const Constant> constants_;
  std::mutex mutex_;
  std::map<WeightForm, Allocation> uploaded_;
};

}  // namespace tfgraft::native::cuda
