#include "engine/cuda/driver/loaded_kernels.h"

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "engine/cuda/driver/gpu.h"
#include "engine/cuda/error.h"
#include "engine/system/pool.h"

namespace tfgraft::native::cuda {
namespace {

struct LoadedKernel {
  /// Held while the kernel is compiled, so that other plans which need it wait and those which do not go on.
  std::mutex mutex;
  std::atomic<Handle> function = nullptr;
  /// Why NVRTC refused it, which would take as long to find out for every new shape.
  std::optional<GpuError> refusal;
};

LoadedKernel& kernel_for(const std::string& source) {
  static std::mutex mutex;
  static auto* const kernels = new std::map<std::string, LoadedKernel>;
  const std::scoped_lock lock(mutex);
  return (*kernels)[source];
}

std::string compile_once(const std::string& source, const Gpu& gpu, LoadedKernel& kernel) try {
  if (kernel.refusal) throw GpuError(*kernel.refusal);
  return gpu.compiler().compile(source, gpu.traits().capability);
} catch (const GpuError& error) {
  kernel.refusal = error;
  throw;
}

Handle compile_and_load(const std::string& source, LoadedKernel& kernel) {
  const Gpu& gpu = Gpu::usable();
  const std::string code = compile_once(source, gpu, kernel);
  const ContextScope scope;
  Handle module = nullptr;
  Handle function = nullptr;
  driver().load_module(&module, code.c_str());
  driver().get_function(&function, module, "tfgraft_kernel");
  driver().set_function_attribute(function, kMostDynamicSharedBytes, static_cast<int>(gpu.traits().shared_bytes));
  // A multiprocessor must be idle to divide its memory anew, so kernels that are to overlap all ask for the same.
  if (gpu.add_overlapping_edges()) driver().set_function_attribute(function, kPreferredSharedPercent, 100);
  return function;
}

}  // namespace

std::vector<Handle> load_kernels(std::span<const std::string> sources, int threads) {
  std::vector<LoadedKernel*> kernels;
  std::vector<size_t> missing;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (!kernels.emplace_back(&kernel_for(sources[i]))->function) missing.push_back(i);
  }
  parallel_for({threads}, std::ssize(missing), [&](int64_t task) {
    LoadedKernel& kernel = *kernels[missing[task]];
    const std::scoped_lock lock(kernel.mutex);
    if (!kernel.function) kernel.function = compile_and_load(sources[missing[task]], kernel);
  });
  std::vector<Handle> functions;
  for (const LoadedKernel* kernel : kernels) functions.push_back(kernel->function);
  return functions;
}

}  // namespace tfgraft::native::cuda
