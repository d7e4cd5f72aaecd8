#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/cuda/driver/shared_library.h"

namespace tfgraft::native::cuda {

/// The function of each source. A kernel is compiled and loaded once for all programs, and stays loaded. Those that are
/// missing are compiled on so many threads. Throws GpuError.
std::vector<Handle> load_kernels(std::span<const std::string> sources, int threads);

}  // namespace tfgraft::native::cuda
