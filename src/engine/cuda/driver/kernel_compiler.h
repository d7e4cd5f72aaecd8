// From a kernel's source to what the driver loads, through NVRTC. It needs no driver and no GPU.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "engine/cuda/driver/cubin_cache.h"

namespace tfgraft::native::cuda {

/// Where to look for an NVRTC whose code a driver of this release can load, the best first.
std::vector<std::string> nvrtc_paths(int driver_release);

/// Any number of threads may use it at once.
class KernelCompiler {
 public:
  /// Opens the first of the libraries that it can. Throws GpuError if there is none.
  KernelCompiler(const std::vector<std::string>& paths, std::filesystem::path cache_folder);
  ~KernelCompiler();

  /// The source may include the files of engine/cuda/kernels. The result is a cubin, or PTX if the GPU is newer than
  /// NVRTC. Throws GpuError if it does not compile.
  std::string compile(const std::string& source, int capability) const;

 private:
  struct Nvrtc;

  std::unique_ptr<const Nvrtc> nvrtc_;
  /// The capabilities that NVRTC knows.
  std::vector<int> capabilities_;
  /// What every cubin depends on: NVRTC's version, and the files that a source may include.
  std::string common_key_;
  CubinCache cache_;
};

}  // namespace tfgraft::native::cuda
