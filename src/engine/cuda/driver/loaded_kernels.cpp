#include "engine/cuda/driver/loaded_kernels.h"

#include <atomic>
#include <map>
#include <mutex>

#include "engine/cpu/system/pool.h"
#include "engine/cuda/driver/gpu.h"

namespace tfgraft::native::cuda {
namespace {

struct LoadedKernel {
  /// Held while the kernel is compiled, so that other plans which need it wait and those which do not go on.
  std::mutex mutex;
  std::atomic<Handle> function = nullptr;
};

LoadedKernel& kernel_for(const std::string& source) {
  static std::mutex mutex;
  static auto* const kernels = new std::map<std::string, LoadedKernel>;
  const std::scoped_lock lock(mutex);
  return (*kernels)[source];
}

Handle compile_and_load(const std::string& source) {
  const Gpu& gpu = Gpu::usable();
  const std::string code = gpu.compiler().compile(source, gpu.traits().capability);
  const ContextScope scope;
  Handle module = nullptr;
  Handle function = nullptr;
  driver().load_module(&module, code.c_str());
  driver().get_function(&function, module, "tfgraft_kernel");
  driver().set_function_attribute(function, kMostDynamicSharedBytes, static_cast<int>(gpu.traits().shared_bytes));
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
    if (!kernel.function) kernel.function = compile_and_load(sources[missing[task]]);
  });
  std::vector<Handle> functions;
  for (const LoadedKernel* kernel : kernels) functions.push_back(kernel->function);
  return functions;
}

}  // namespace tfgraft::native::cuda
