#include "runtime/native/program.h"

#include "engine/cuda/device.h"
#include "engine/cuda/memory.h"
#include "engine/run/loaded_program.h"
#include "engine/staged/staged_program.h"
#include "engine/system/pool.h"
#include "program/codec.h"
#include "runtime/cluster_runner.h"
#include "runtime/native/devices.h"

namespace tfgraft::native {
namespace {

runtime::TensorSpec spec_of(Type type, std::optional<Sizes> sizes) {
  return {static_cast<size_t>(width_of(type)), std::move(sizes), type};
}

std::vector<runtime::TensorSpec> specs_of(const std::vector<Boundary>& boundaries) {
  std::vector<runtime::TensorSpec> specs;
  for (const Boundary& each : boundaries) {
    require_well_formed(each.type != Type::List);
    specs.push_back(spec_of(each.type, each.sizes));
  }
  return specs;
}

class PlannedCall : public runtime::Call {
 public:
  PlannedCall(const PlannedProgram& planned, std::span<const runtime::Buffer> inputs, int cores)
      : planned_(planned), first_output_(inputs.size()), cores_(cores) {
    tensors_.resize(inputs.size() + planned.plan().outputs.size());
    std::ranges::transform(inputs, tensors_.begin(), &runtime::Buffer::data);
  }

  void bind_output(size_t output, char* data) override { tensors_.at(first_output_ + output) = data; }
  void run() override { planned_.run(tensors_); }
  void start() override { started_.emplace(1, cores_ - 1, task_); }
  void wait() override { started_.value().finish(); }
  /// A run that meets a bad value throws.
  void check_values() const override {}
  runtime::Buffer output(size_t output) const override {
    return {planned_.plan().outputs.at(output).sizes, tensors_.at(first_output_ + output)};
  }

 private:
  const PlannedProgram& planned_;
  std::vector<char*> tensors_;
  size_t first_output_;
  int cores_;
  std::function<void(int64_t)> task_ = [this](int64_t) { run(); };
  /// Last, so that it ends first.
  std::optional<TaskGroup> started_;
};

class PlannedExecutable : public runtime::Executable {
 public:
  /// Calls that are started side by side use `cores` in all.
  PlannedExecutable(std::unique_ptr<PlannedProgram> planned, int cores)
      : planned_(std::move(planned)), work_{planned_->multiply_adds(), planned_->weights_fetched()}, cores_(cores) {
    for (const View& output : planned_->plan().outputs) outputs_.push_back(spec_of(output.type, output.sizes));
  }

  std::span<const runtime::TensorSpec> outputs() const override { return outputs_; }
  std::optional<runtime::Work> work() const override { return work_; }
  std::unique_ptr<runtime::Call> prepare(std::span<const runtime::Buffer> inputs) override {
    return std::make_unique<PlannedCall>(*planned_, inputs, cores_);
  }

 private:
  std::unique_ptr<PlannedProgram> planned_;
  runtime::Work work_;
  int cores_;
  std::vector<runtime::TensorSpec> outputs_;
};

/// A program that one plan holds. Its executables are plans, which hold no weights.
class OnePlanProgram : public runtime::Program {
 public:
  OnePlanProgram(std::unique_ptr<LoadedProgram> loaded, DeviceKind device)
      : loaded_(std::move(loaded)),
        device_(device),
        inputs_(specs_of(loaded_->program().inputs)),
        outputs_(specs_of(loaded_->program().outputs)) {}

  const std::vector<runtime::TensorSpec>& inputs() const override { return inputs_; }
  const std::vector<runtime::TensorSpec>& outputs() const override { return outputs_; }

  bool runs_on_gpu() const override { return device_ == DeviceKind::Cuda && has_usable_gpu(); }
  bool is_on_gpu(const runtime::Buffer& tensor) const override { return lies_on_gpu(tensor.data); }

  std::shared_ptr<runtime::Executable> compile(const runtime::Specialization& specialization,
                                               int cores) const override {
    const int threads = specialization.mode == runtime::Mode::Latency ? cores : 1;
    return std::make_shared<PlannedExecutable>(loaded_->plan({specialization.sizes}, threads), cores);
  }

 private:
  std::unique_ptr<LoadedProgram> loaded_;
  DeviceKind device_;
  std::vector<runtime::TensorSpec> inputs_;
  std::vector<runtime::TensorSpec> outputs_;
};

/// A staged program keeps its own plans, and spreads each stage over the threads, so its rows are never split.
class StagedRunner : public runtime::Runner {
 public:
  StagedRunner(std::unique_ptr<LoadedProgram> loaded, std::unique_ptr<StagedProgram> staged, int threads)
      : loaded_(std::move(loaded)),
        staged_(std::move(staged)),
        threads_(threads),
        inputs_(specs_of(loaded_->program().inputs)),
        outputs_(specs_of(loaded_->program().outputs)) {}

  const std::vector<runtime::TensorSpec>& inputs() const override { return inputs_; }
  const std::vector<runtime::TensorSpec>& outputs() const override { return outputs_; }

  void run(std::span<const runtime::Buffer> inputs, const runtime::Allocate& allocate, CallScope& scope) override {
    runtime::check_sizes(inputs_, inputs);
    const ScopedCaller caller;
    HostTensors tensors;
    for (size_t i = 0; i < inputs.size(); ++i) tensors.push_back({*inputs_[i].type, inputs[i].sizes, inputs[i].data});
    const HostTensors results = staged_->run(tensors, threads_, scope);
    for (size_t i = 0; i < results.size(); ++i) {
      require(results[i].type == outputs_[i].type, "an output has another type than the program says");
      std::copy_n(results[i].data, results[i].bytes(), allocate(i, results[i].sizes));
    }
  }

 private:
  std::unique_ptr<LoadedProgram> loaded_;
  std::unique_ptr<StagedProgram> staged_;
  int threads_;
  std::vector<runtime::TensorSpec> inputs_;
  std::vector<runtime::TensorSpec> outputs_;
};

}  // namespace

std::unique_ptr<runtime::Runner> make_runner(std::string_view program, std::span<const std::string_view> weights,
                                             const runtime::Batching& batching, DeviceKind device) {
  return make_runner(decode(program), weights, batching, device);
}

std::unique_ptr<runtime::Runner> make_runner(Program program, std::span<const std::string_view> weights,
                                             const runtime::Batching& batching, DeviceKind device) {
  auto loaded = std::make_unique<LoadedProgram>(std::make_shared<const Program>(std::move(program)), weights,
                                                device_opener(device));
  auto staged = std::make_unique<StagedProgram>(*loaded);
  if (staged->is_one_plan())
    return std::make_unique<runtime::ClusterRunner>(std::make_unique<OnePlanProgram>(std::move(loaded), device),
                                                    batching);
  return std::make_unique<StagedRunner>(std::move(loaded), std::move(staged), batching.one_core ? 1 : batching.threads);
}

}  // namespace tfgraft::native
