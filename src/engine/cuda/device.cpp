#include "engine/cuda/device.h"

#include <optional>
#include <utility>

#include "engine/cuda/driver/gpu.h"
#include "engine/cuda/error.h"
#include "engine/cuda/run/cpu_fallback.h"
#include "engine/cuda/run/routed_plan.h"

namespace tfgraft::native {
namespace cuda {
namespace {

class CudaPlan : public PreparedPlan {
 public:
  /// `routed` is null if the GPU has no part in the plan.
  CudaPlan(const Plan& plan, std::unique_ptr<RoutedPlan> routed, Device& cpu, int threads,
           const NoteFallback& note_fallback)
      : routed_(std::move(routed)), fallback_(plan, cpu, threads), note_fallback_(note_fallback) {
    if (!routed_) fallback_.prepared();
  }

  Outcome run(std::span<char* const> tensors, std::span<StepClock> clocks) const override {
    if (!routed_) return fallback_.run(tensors, clocks);
    try {
      return routed_->run(tensors, clocks);
    } catch (const BadValue&) {
      // A kernel reports only that it met one. The CPU finds the first, and words the complaint.
      return fallback_.run(tensors, {});
    } catch (const GpuError& error) {
      note_fallback_(error.what());
      return fallback_.run(tensors, clocks);
    }
  }

  double weights_fetched() const override { return routed_ ? 0 : fallback_.prepared().weights_fetched(); }
  bool runs_on_gpu(size_t step) const override { return routed_ && routed_->has_kernels_for(step); }

 private:
  std::unique_ptr<RoutedPlan> routed_;
  CpuFallback fallback_;
  const NoteFallback& note_fallback_;
};

class CudaDevice : public Device {
 public:
  CudaDevice(std::span<const Constant> constants, std::unique_ptr<Device> cpu, std::optional<GpuTraits> traits,
             NoteFallback note_fallback)
      : cpu_(std::move(cpu)), weights_(constants), traits_(traits), note_fallback_(std::move(note_fallback)) {}

  std::unique_ptr<PreparedPlan> prepare(const Plan& plan, int threads) override {
    std::unique_ptr<RoutedPlan> routed;
    try {
      Route route = route_of(plan, traits_.value_or(Gpu::usable().traits()));
      if (route.uses_gpu())
        routed = std::make_unique<RoutedPlan>(plan, std::move(route), *cpu_, weights_, *workspaces_, threads);
    } catch (const GpuError& error) {
      note_fallback_(error.what());
    }
    return std::make_unique<CudaPlan>(plan, std::move(routed), *cpu_, threads, note_fallback_);
  }

  Device& host() override { return *cpu_; }

 private:
  std::unique_ptr<Device> cpu_;
  Weights weights_;
  std::shared_ptr<WorkspacePool> workspaces_ = WorkspacePool::shared();
  std::optional<GpuTraits> traits_;
  NoteFallback note_fallback_;
};

OpenDevice opener(OpenDevice cpu, NoteFallback note_fallback, std::optional<GpuTraits> traits) {
  return [cpu = std::move(cpu), note = std::move(note_fallback), traits](std::span<const Constant> constants) {
    return std::make_unique<CudaDevice>(constants, cpu(constants), traits, note);
  };
}

}  // namespace
}  // namespace cuda

bool has_usable_gpu() { return cuda::Gpu::if_usable() != nullptr; }

bool gpu_has_tensor_cores() { return has_usable_gpu() && cuda::Gpu::usable().traits().capability >= cuda::kAmpere; }

std::string cuda_obstacle() {
  try {
    cuda::Gpu::usable();
    return {};
  } catch (const cuda::GpuError& error) {
    return error.what();
  }
}

OpenDevice cuda_device(OpenDevice cpu, NoteFallback note_fallback) {
  return cuda::opener(std::move(cpu), std::move(note_fallback), std::nullopt);
}

OpenDevice cuda_device(OpenDevice cpu, NoteFallback note_fallback, const cuda::GpuTraits& traits) {
  return cuda::opener(std::move(cpu), std::move(note_fallback), traits);
}

}  // namespace tfgraft::native
