#include "tfgraft/precision/layers/int16_estimate.h"

#include <algorithm>

#include "tfgraft/support/error.h"

namespace tfgraft {

std::optional<double> estimate_int16_speedup(const Model& model, const Selection& clusters, Trials& trials) try {
  constexpr int64_t kMostWeightBytes = int64_t{512} << 20;
  int64_t bytes = 0;
  for (const Choice& choice : clusters) {
    for (const Tensor& weight : choice.compiled->job.portable.weights) bytes += weight.dense_bytes();
  }
  if (bytes > kMostWeightBytes) return std::nullopt;

  ModelLayers layers(model, clusters, /*sampled=*/{});
  const LayerPrecisions wide{LayerTypes(layers.layers().size())};
  LayerPrecisions narrow;
  for (const ModelLayers::Layer& layer : layers.layers())
    narrow.types.push_back(std::ranges::count(layer.types, LayerType::Int16) > 0 ? LayerType::Int16
                                                                                 : LayerType::Float32);
  if (narrow.types == wide.types) return std::nullopt;
  layers.find_inputs(trials, /*calibration=*/{});
  const std::vector<LayerTimes> times = layers.time({wide, narrow}, /*lacking_samples=*/false);
  return times[1].seconds > 0 ? std::optional(times[0].seconds / times[1].seconds) : std::nullopt;
} catch (const Failure&) {
  // The estimate is only a hint, which is not worth the model.
  return std::nullopt;
}

}  // namespace tfgraft
