// The engine on an NVIDIA GPU. docs/reference/gpu.md describes the design.
#pragma once

#include <string>

#include "engine/cuda/options.h"
#include "engine/cuda/traits.h"
#include "engine/device.h"

namespace tfgraft::native {

/// Why no GPU can be used; empty if one can. Opens the driver and NVRTC on first use.
std::string cuda_obstacle();

/// `cpu` runs what the GPU does not take, in the same call, and all of a plan for which the GPU cannot be used.
///
/// Each tensor of a call may lie in host or device memory. Inputs must be complete when the call starts, and outputs
/// are complete when it returns.
OpenDevice cuda_device(OpenDevice cpu, CudaOptions options);

/// Plans as if for a smaller or older GPU, so that tests reach every kernel on one card.
OpenDevice cuda_device(OpenDevice cpu, CudaOptions options, const cuda::GpuTraits& traits);

}  // namespace tfgraft::native
