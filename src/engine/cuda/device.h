// The engine on an NVIDIA GPU. docs/gpu.md describes the design.
#pragma once

#include <functional>
#include <string>

#include "engine/cuda/traits.h"
#include "engine/device.h"

namespace tfgraft::native {

/// Opens the driver and NVRTC on first use.
bool has_usable_gpu();
/// Whether it is usable, and multiplies TF32, float16 and bfloat16.
bool gpu_has_tensor_cores();
/// Why no GPU can be used; empty if one can.
std::string cuda_obstacle();

/// Is told the reason each time that work which was meant for the GPU runs on the CPU. Any thread may call it.
using NoteFallback = std::function<void(const std::string&)>;

/// `cpu` runs what the GPU does not take, in the same call, and all of a plan for which the GPU cannot be used. The GPU
/// is opened by the first plan.
///
/// Each tensor of a call may lie in host or device memory. Inputs must be complete when the call starts, and outputs
/// are complete when it returns.
OpenDevice cuda_device(OpenDevice cpu, NoteFallback note_fallback);

/// Plans as if for a smaller or older GPU, so that tests reach every kernel on one card.
OpenDevice cuda_device(OpenDevice cpu, NoteFallback note_fallback, const cuda::GpuTraits& traits);

}  // namespace tfgraft::native
