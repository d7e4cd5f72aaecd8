#include "engines.h"

#include <gmock/gmock.h>

#include <utility>

#include "engine/cpu/device.h"
#include "engine/cuda/driver/gpu.h"
#include "program_text.h"

namespace tfgraft::native {
namespace {

constexpr int kTestThreads = 2;

class CountedPlan : public PreparedPlan {
 public:
  CountedPlan(std::unique_ptr<PreparedPlan> plan, int launches, std::atomic<int>& total)
      : plan_(std::move(plan)), launches_(launches), total_(total) {}

  Outcome run(std::span<char* const> tensors, std::span<StepClock> clocks) const override {
    total_ += launches_;
    return plan_->run(tensors, clocks);
  }

 private:
  std::unique_ptr<PreparedPlan> plan_;
  int launches_;
  std::atomic<int>& total_;
};

class CountingCpu : public Device {
 public:
  CountingCpu(std::span<const Constant> constants, std::atomic<int>& total)
      : cpu_(cpu_device(this_machine())(constants)), total_(total) {}

  std::unique_ptr<PreparedPlan> prepare(const Plan& plan, int threads) override {
    return std::make_unique<CountedPlan>(cpu_->prepare(plan, threads), plan.launches.size(), total_);
  }

 private:
  std::unique_ptr<Device> cpu_;
  std::atomic<int>& total_;
};

cuda::GpuTraits traits_for(const GpuChoices& choices) {
  cuda::GpuTraits traits = cuda::Gpu::usable().traits();
  if (choices.capability > 0 && choices.capability < traits.capability)
    traits = {choices.capability, traits.multiprocessors, choices.capability == cuda::kTuring ? 64 << 10 : 99 << 10};
  if (choices.multiprocessors > 0) traits.multiprocessors = choices.multiprocessors;
  return traits;
}

}  // namespace

Program program_for(std::string_view text, const Tensors& request, const std::vector<Type>& output_types) {
  Program program = parse_program(text);
  for (size_t i = 0; i < request.size(); ++i) program.inputs.at(i).type = request[i].type;
  for (size_t i = 0; i < output_types.size(); ++i) program.outputs.at(i).type = output_types[i];
  return program;
}

Program with_arithmetic(Program program, const Arithmetic& arithmetic) {
  for (Step& step : program.steps) {
    if (step.layer()) step.layer()->arithmetic = arithmetic;
  }
  return program;
}

Engine::Engine(const Program& program, const OpenDevice& device)
    : loaded_(std::make_shared<const Program>(program), {}, device) {}

std::unique_ptr<PlannedProgram> Engine::plan(const Tensors& inputs) const {
  std::vector<Sizes> sizes;
  for (const Tensor& input : inputs) sizes.push_back(input.sizes);
  return loaded_.plan({sizes}, kTestThreads);
}

Tensors Engine::answer(const PlannedProgram& planned, const Tensors& inputs) {
  Tensors outputs;
  std::vector<char*> tensors;
  for (const Tensor& input : inputs) tensors.push_back(input.data());
  for (const View& output : planned.plan().outputs)
    tensors.push_back(outputs.emplace_back(output.type, output.sizes).data());
  planned.run(tensors);
  return outputs;
}

WatchedGpu::WatchedGpu(const GpuChoices& choices)
    : device_(cuda_device(
          [this](std::span<const Constant> constants) {
            return std::make_unique<CountingCpu>(constants, launches_on_cpu_);
          },
          [this](const std::string& reason) {
            const std::scoped_lock lock(mutex_);
            fallbacks_.insert(reason);
          },
          traits_for(choices))) {}

WatchedGpu::~WatchedGpu() { EXPECT_THAT(fallbacks_, ::testing::IsEmpty()); }

Engines::Engines(const Program& program, const GpuChoices& choices)
    : watched(choices), cpu(program, cpu_device(this_machine())), gpu(program, watched.device()) {}

void Engines::expect_agreement(const Tensors& inputs, double tolerance, int launches_on_cpu) {
  const std::unique_ptr<PlannedProgram> planned = gpu.plan(inputs);
  SCOPED_TRACE(describe(planned->plan()));
  watched.take_launches_on_cpu();
  const Tensors first = Engine::answer(*planned, inputs);
  EXPECT_EQ(watched.take_launches_on_cpu(), launches_on_cpu);
  EXPECT_TRUE(are_near(first, cpu.answer(inputs), tolerance));
  EXPECT_TRUE(Engine::answer(*planned, inputs) == first) << "a second run gives other bits";
}

}  // namespace tfgraft::native
