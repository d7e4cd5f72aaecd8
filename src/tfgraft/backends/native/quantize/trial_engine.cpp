#include "tfgraft/backends/native/quantize/trial_engine.h"

#include <list>

#include "engine/cuda/device.h"
#include "engine/host/flow/observation.h"
#include "engine/run/profile.h"
#include "engine/system/threads.h"
#include "kernels/kernels.h"
#include "runtime/native/program.h"
#include "tfgraft/backends/native/lower/assembly.h"
#include "tfgraft/check/engine_tensors.h"
#include "tfgraft/support/error.h"

namespace tfgraft::lowering {

/// A draft in the engine, which reads all its constants where they lie.
class LoadedDraft {
 public:
  LoadedDraft(Draft draft, native::DeviceKind device) : draft_(std::move(draft)) {
    for (DraftValue& value : draft_.values) {
      if (!value.constant || !value.constant.is_plain()) continue;
      value.weight = std::ssize(weights_);
      weights_.push_back((value.narrow ? value.narrow->bytes : value.constant).bytes());
    }
    runner_ = native::make_runner(assemble(draft_), weights_, {}, device);
  }

  runtime::Runner& runner() const { return *runner_; }

 private:
  Draft draft_;
  std::vector<std::string_view> weights_;
  std::unique_ptr<runtime::Runner> runner_;
};

namespace {

using Clock = std::chrono::steady_clock;

/// A draft with one set of inputs.
class PlannedDraft {
 public:
  PlannedDraft(std::shared_ptr<const LoadedDraft> loaded, const std::vector<Tensor>& inputs)
      : loaded_(std::move(loaded)), inputs_(inputs) {}

  std::vector<Tensor> run() const {
    // The original has run these inputs, but a rounded weight may keep a loop from ending.
    constexpr std::chrono::minutes kLongestRun{10};
    runtime::Runner& runner = loaded_->runner();
    EngineOutputs results(runner.outputs().size());
    native::CallScope scope(Clock::now() + kLongestRun);
    const auto allocate = [&](size_t i, const Sizes& sizes) {
      return results.allocate(i, *runner.outputs()[i].type, sizes);
    };
    runner.run(inputs_.buffers(), allocate, scope);
    std::vector<Tensor> outputs;
    for (size_t i = 0; i < runner.outputs().size(); ++i) outputs.push_back(results.take(i));
    return outputs;
  }

 private:
  std::shared_ptr<const LoadedDraft> loaded_;
  EngineInputs inputs_;
};

/// What each turn of one draft took for a call.
class Turns {
 public:
  void take_turn(const PlannedDraft& planned) {
    constexpr Seconds kShortestTurn{0.004};
    // A small model is in the cache when it is served.
    if (seconds_.empty() || seconds_.back() < kShortestTurn.count()) planned.run();
    double calls = 0;
    native::start_profile();
    const Clock::time_point start = Clock::now();
    for (; Clock::now() - start < kShortestTurn; ++calls) planned.run();
    seconds_.push_back(Seconds(Clock::now() - start).count() / calls);
    for (const native::StepTotal& total : native::finish_profile()) {
      std::vector<double>& own = node_seconds_[total.node];
      own.resize(seconds_.size());
      own.back() += static_cast<double>(total.nanoseconds) * 1e-9 / calls / (total.is_on_gpu ? 1 : threads_);
    }
  }

  TrialEngine::Times medians() const {
    TrialEngine::Times times{quantile(seconds_, 0.5)};
    for (const auto& [node, seconds] : node_seconds_) times.node_seconds[node] = quantile(seconds, 0.5);
    return times;
  }

 private:
  int threads_ = native::thread_count();
  std::vector<double> seconds_;
  std::map<std::string, std::vector<double>> node_seconds_;
};

}  // namespace

std::shared_ptr<const LoadedDraft> TrialEngine::load(const Draft& draft) {
  auto loaded = std::make_shared<const LoadedDraft>(draft, device_);
  if (!first_) first_ = loaded;
  return loaded;
}

void TrialEngine::run(Draft draft, const std::vector<Tensors>& batches, const std::function<void(Tensors)>& take,
                      const std::vector<Watch>& watches, const Observe& observe) try {
  for (int64_t number = 0; const auto [reader, value] : watches) {
    step::Host observation{native::kObserveOp, {value}};
    observation.attributes.numbers[native::kObservedAttr] = {number++};
    draft.add({{std::move(observation), draft[reader].node}, {}, draft[reader].position});
  }
  const native::Observer observer([&](int64_t number, const native::HostTensor& value) {
    observe(number, value.sizes, value.elements<const float>());
  });
  const std::shared_ptr<const LoadedDraft> loaded = load(draft);
  for (const Tensors& inputs : batches) take(PlannedDraft(loaded, inputs).run());
  last_ = loaded;
} catch (const std::invalid_argument& error) {
  throw Failure("the native engine failed: {}", error.what());
} catch (const native::CodedError& error) {
  throw Failure("the native engine failed: {}", error.what());
}

std::vector<TrialEngine::Times> TrialEngine::time(const std::vector<Draft>& drafts, const Tensors& inputs) try {
  constexpr int kRounds = 7;
  std::list<std::pair<PlannedDraft, Turns>> entries;
  for (const Draft& draft : drafts)
    entries.emplace_back(std::piecewise_construct, std::forward_as_tuple(load(draft), inputs), std::tuple());
  for (int round = 0; round < kRounds; ++round) {
    for (auto& [planned, turns] : entries) turns.take_turn(planned);
  }
  std::vector<Times> times;
  for (const auto& [planned, turns] : entries) times.push_back(turns.medians());
  return times;
} catch (const std::invalid_argument& error) {
  throw Failure("the native engine failed: {}", error.what());
} catch (const native::CodedError& error) {
  throw Failure("the native engine failed: {}", error.what());
}

bool TrialEngine::gains_from(LayerType type) const {
  if (computes_in_float32(type)) return true;
  if (type == LayerType::Int16) return device_ == native::DeviceKind::Cpu;
  if (device_ == native::DeviceKind::Cuda) return may_round_data(type) && native::gpu_has_tensor_cores();
  if (may_round_data(type)) return type == LayerType::BFloat16Products && native::best_kernels().multiply_pairs;
  return type != LayerType::CoarseInt8 || native::best_kernels().gains_from_long_sums;
}

}  // namespace tfgraft::lowering
