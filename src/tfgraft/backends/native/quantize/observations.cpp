#include "tfgraft/backends/native/quantize/observations.h"

#include <utility>

#include "tfgraft/backends/native/quantize/byte_flow.h"
#include "tfgraft/backends/native/quantize/integer_layer.h"
#include "tfgraft/ops/op.h"

namespace tfgraft::lowering {
namespace {

/// Bytes are made right after their floats, and what follows the start of a loop is its condition, not its body.
bool can_become_bytes(ValueId source, const Draft& draft) {
  const auto* flow = draft.as<step::Flow>(draft.producer(source));
  return !flow || flow->mark != step::Flow::Mark::BeginWhile;
}

class LayerObserver {
 public:
  explicit LayerObserver(const Draft& draft) : draft_(draft) {}

  void watch(const WeightUse& use) {
    const LayerGeometry geometry(draft_, use);
    ChannelStatistics& channels = channels_.try_emplace(use.value, geometry.input_channels).first->second;
    for (const StepId reader : use.readers) {
      const native::Layer& layer = *draft_[reader].layer();
      add_watch({reader, layer.x}, channels);
      if (geometry.is_dense) continue;
      watch_range(reader, layer.x);
      if (layer.residual) watch_range(reader, *layer.residual);
    }
  }

  void run(const std::vector<TrialEngine::Tensors>& batches, TrialEngine& engine) {
    engine.run(
        draft_, batches, [](const TrialEngine::Tensors&) {}, watches_,
        [&](size_t watch, const Ints&, std::span<const float> numbers) { collectors_[watch](numbers); });
  }

  LayerCalibration calibration_of(const WeightUse& use) const {
    const ChannelStatistics& channels = channels_.at(use.value);
    LayerCalibration calibration{channels.means(), channels.magnitudes()};
    const native::Layer& layer = *draft_[use.readers.front()].layer();
    if (!calibration || LayerGeometry(draft_, use).is_dense) return calibration;
    calibration.data = byte_scale_of(layer.x);
    if (layer.residual) calibration.residual = byte_scale_of(*layer.residual);
    return calibration;
  }

 private:
  void add_watch(TrialEngine::Watch watch, auto& collector) {
    watches_.push_back(watch);
    collectors_.emplace_back([&collector](std::span<const float> numbers) { collector.add(numbers); });
  }

  void watch_range(StepId reader, ValueId value) {
    const ValueId source = source_of(value, draft_);
    if (can_become_bytes(source, draft_) && !histograms_.contains(source))
      add_watch({reader, source}, histograms_[source]);
  }

  std::optional<ByteScale> byte_scale_of(ValueId value) const {
    const auto histogram = histograms_.find(source_of(value, draft_));
    if (histogram == histograms_.end() || histogram->second.is_empty()) return std::nullopt;
    const std::optional<native::Quantization> quantization = histogram->second.best_quantization();
    if (!quantization) return std::nullopt;
    const auto [lowest, highest, least_peak] = histogram->second.trusted_range(*quantization);
    return ByteScale{quantization->scale, quantization->zero_point, lowest, highest, least_peak};
  }

  const Draft& draft_;
  /// By the layer's weights, and by the source of some layer's data.
  std::map<ValueId, ChannelStatistics> channels_;
  std::map<ValueId, Histogram> histograms_;
  std::vector<TrialEngine::Watch> watches_;
  std::vector<std::function<void(std::span<const float>)>> collectors_;
};

bool suppresses_boxes(const DraftStep& step) {
  return !step.is_removed && step.as<step::Host>() && trait_of(Symbol(step.as<step::Host>()->op)) == Trait::Suppression;
}

/// The inputs by which a step picks, if it does.
ValueIds scores_of(const DraftStep& step) {
  if (step.is_removed) return {};
  if (suppresses_boxes(step)) return {step.inputs().at(0), step.inputs().at(1)};
  return step.name() == step::TopK::name() || step.as<step::ArgExtreme>() ? ValueIds{step.inputs().front()}
                                                                          : ValueIds();
}

}  // namespace

std::vector<LayerCalibration> observe_layers(const Draft& draft, const std::vector<const WeightUse*>& uses,
                                             const std::vector<TrialEngine::Tensors>& batches, TrialEngine& engine) {
  LayerObserver observer(draft);
  for (const WeightUse* use : uses) {
    if (use) observer.watch(*use);
  }
  observer.run(batches, engine);
  std::vector<LayerCalibration> calibrations;
  for (const WeightUse* use : uses) calibrations.push_back(use ? observer.calibration_of(*use) : LayerCalibration());
  return calibrations;
}

std::vector<TrialEngine::Tensors> smooth_outputs(const Draft& draft, const std::vector<TrialEngine::Tensors>& batches,
                                                 TrialEngine& engine) {
  std::vector<TrialEngine::Watch> watches;
  for (StepId id = 0; id < std::ssize(draft.steps()); ++id) {
    for (const ValueId scores : scores_of(draft[id])) {
      if (draft.values[scores].type == Type::Float32) watches.push_back({id, scores});
    }
  }
  const bool gives_boxes = std::ranges::any_of(draft.steps(), suppresses_boxes);
  const Tensor unseen = Tensor::from_bytes(DType::F32, {0}, "");
  TrialEngine::Tensors first_scores(watches.size(), unseen);
  const auto observe = [&](size_t watch, const Ints& sizes, std::span<const float> numbers) {
    if (first_scores[watch].size() > 0) return;
    first_scores[watch] =
        Tensor::build<float>(sizes, [&](std::span<float> out) { std::ranges::copy(numbers, out.begin()); });
  };
  std::vector<TrialEngine::Tensors> all;
  const auto take = [&](const TrialEngine::Tensors& outputs) {
    all.push_back(std::exchange(first_scores, TrialEngine::Tensors(watches.size(), unseen)));
    std::ranges::copy_if(outputs, std::back_inserter(all.back()), [&](const Tensor& output) {
      return watches.empty() || (is_float(output.dtype()) && !gives_boxes);
    });
  };
  engine.run(draft, batches, take, watches, observe);
  return all;
}

}  // namespace tfgraft::lowering
