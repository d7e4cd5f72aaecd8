#include "engine/cuda/device.h"

#include <atomic>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>

#include "engine/cuda/driver/gpu.h"
#include "engine/cuda/error.h"
#include "engine/cuda/run/cpu_fallback.h"
#include "engine/cuda/run/staged_plan.h"

namespace tfgraft::native {
namespace cuda {
namespace {

class WarningOnce {
 public:
  explicit WarningOnce(std::function<void(const std::string&)> warn) : warn_(std::move(warn)) {}

  void give(const GpuError& error) {
    if (warn_ && !is_given_.exchange(true)) warn_(std::string("running on the CPU, not the GPU: ") + error.what());
  }

 private:
  std::function<void(const std::string&)> warn_;
  std::atomic<bool> is_given_ = false;
};

class CudaPlan : public PreparedPlan {
 public:
  /// `staged` is null if the GPU has no part in the plan.
  CudaPlan(const Plan& plan, std::unique_ptr<StagedPlan> staged, Device& cpu, int threads, WarningOnce& warning)
      : plan_(plan), staged_(std::move(staged)), fallback_(plan, cpu, threads), warning_(warning) {
    if (!staged_) fallback_.prepared();
  }

  Outcome run(std::span<char* const> tensors, std::span<StepClock> clocks) const override {
    if (!staged_) return fallback_.run(tensors, clocks);
    std::optional<size_t> faulty_launch;
    try {
      return staged_->run(tensors, clocks);
    } catch (const LaunchFault& fault) {
      faulty_launch = fault.launch;
    } catch (const GpuError& error) {
      warning_.give(error);
    }
    return faulty_launch ? refuse(*faulty_launch, tensors) : fallback_.run(tensors, clocks);
  }

  /// A GPU is quickest on a whole batch.
  double weights_fetched() const override {
    return staged_ ? std::numeric_limits<float>::max() : fallback_.prepared().weights_fetched();
  }

 private:
  /// A kernel reports only that its launch met a bad value. The CPU finds the first one, and words the complaint.
  Outcome refuse(size_t launch, std::span<char* const> tensors) const {
    try {
      return fallback_.run(tensors, {});
    } catch (const std::invalid_argument& error) {
      const std::optional<size_t> cost = plan_.launches[launch].step;
      if (!cost) throw;
      const Step& step = *plan_.costs[*cost].step;
      if (std::string_view(error.what()).starts_with(step.node + ": ")) throw;
      blame(step, error);
    }
  }

  const Plan& plan_;
  std::unique_ptr<StagedPlan> staged_;
  CpuFallback fallback_;
  WarningOnce& warning_;
};

class CudaDevice : public Device {
 public:
  CudaDevice(std::span<const Constant> constants, std::unique_ptr<Device> cpu, CudaOptions::Products products,
             std::optional<GpuTraits> traits, std::shared_ptr<WarningOnce> warning)
      : cpu_(std::move(cpu)), weights_(constants), products_(products), traits_(traits), warning_(std::move(warning)) {}

  std::unique_ptr<PreparedPlan> prepare(const Plan& plan, int threads) override {
    std::unique_ptr<StagedPlan> staged;
    try {
      const Target target{traits_.value_or(Gpu::usable().traits()), products_};
      Schedule schedule = schedule_of(plan, target);
      if (schedule.uses_gpu())
        staged = std::make_unique<StagedPlan>(plan, std::move(schedule), *cpu_, weights_, threads);
    } catch (const GpuError& error) {
      warning_->give(error);
    }
    return std::make_unique<CudaPlan>(plan, std::move(staged), *cpu_, threads, *warning_);
  }

 private:
  std::unique_ptr<Device> cpu_;
  Weights weights_;
  CudaOptions::Products products_;
  std::optional<GpuTraits> traits_;
  std::shared_ptr<WarningOnce> warning_;
};

OpenDevice opener(OpenDevice cpu, CudaOptions options, std::optional<GpuTraits> traits) {
  auto warning = std::make_shared<WarningOnce>(std::move(options.warn));
  return [cpu = std::move(cpu), products = options.products, traits, warning](std::span<const Constant> constants) {
    return std::make_unique<CudaDevice>(constants, cpu(constants), products, traits, warning);
  };
}

}  // namespace
}  // namespace cuda

std::string cuda_obstacle() {
  try {
    cuda::Gpu::usable();
    return {};
  } catch (const cuda::GpuError& error) {
    return error.what();
  }
}

OpenDevice cuda_device(OpenDevice cpu, CudaOptions options) {
  return cuda::opener(std::move(cpu), std::move(options), std::nullopt);
}

OpenDevice cuda_device(OpenDevice cpu, CudaOptions options, const cuda::GpuTraits& traits) {
  return cuda::opener(std::move(cpu), std::move(options), traits);
}

}  // namespace tfgraft::native
