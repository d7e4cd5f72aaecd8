#include "runtime/native/program.h"

#include "engine/cpu/device.h"
#include "engine/run/loaded_program.h"
#include "program/codec.h"
#include "runtime/cluster_runner.h"

namespace tfgraft::native {
namespace {

runtime::TensorSpec spec_of(Type type, std::optional<Sizes> sizes) {
  return {static_cast<size_t>(width_of(type)), std::move(sizes), type};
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

class NativeProgram : public runtime::Program {
 public:
  NativeProgram(std::string_view program, std::span<const std::string_view> weights)
      : loaded_(std::make_shared<const native::Program>(decode(program)), weights, cpu_device(this_machine())) {
    for (const Boundary& input : loaded_.program().inputs) inputs_.push_back(spec_of(input.type, input.sizes));
    for (const Boundary& output : loaded_.program().outputs) outputs_.push_back(spec_of(output.type, output.sizes));
  }

  const std::vector<runtime::TensorSpec>& inputs() const override { return inputs_; }
  const std::vector<runtime::TensorSpec>& outputs() const override { return outputs_; }
  std::span<const size_t> size_inputs() const override { return loaded_.size_inputs(); }

  std::shared_ptr<runtime::Executable> compile(const runtime::Specialization& specialization,
                                               int cores) const override {
    const int threads = specialization.mode == runtime::Mode::Latency ? cores : 1;
    return std::make_shared<PlannedExecutable>(
        loaded_.plan({specialization.sizes, specialization.size_values}, threads), cores);
  }

 private:
  LoadedProgram loaded_;
  std::vector<runtime::TensorSpec> inputs_;
  std::vector<runtime::TensorSpec> outputs_;
};

}  // namespace

std::unique_ptr<runtime::Runner> make_runner(std::string_view program, std::span<const std::string_view> weights,
                                             const runtime::Batching& batching) {
  return std::make_unique<runtime::ClusterRunner>(std::make_unique<NativeProgram>(program, weights), batching);
}

}  // namespace tfgraft::native
