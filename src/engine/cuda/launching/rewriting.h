// Changes to a plan that suit the GPU. They touch only launches that it takes, and scratch that only those use.
#pragma once

#include <vector>

#include "engine/cuda/traits.h"
#include "engine/plan/plan.h"

namespace tfgraft::native::cuda {

/// The launches of a plan, each with whether the GPU takes it.
struct SharedOutPlan {
  Plan plan;
  std::vector<bool> is_for_gpu;
};

/// Drops each copy whose only reader can read the original, as attention reads the thirds of one product.
void skip_copies(SharedOutPlan& work);

/// Stores a tensor in 16 bits if layers of that type make all of it or are its only readers, and its other users can
/// take it so. Movement between does not count. The operand of a layer in float32 or TF32 stays as it is.
void narrow_tensors(SharedOutPlan& work, const GpuTraits& gpu);

}  // namespace tfgraft::native::cuda
