// Weights, rearranged and rounded as kernels read them.
#pragma once

#include <string>

#include "engine/cuda/launching/builder.h"

namespace tfgraft::native::cuda {

/// Throws GpuError for a weight that the packing cannot hold.
std::string packed_bytes(const float* weights, const Packing& packing);

}  // namespace tfgraft::native::cuda
