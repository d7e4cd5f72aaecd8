// Picks a type for each layer, by error against time and bytes saved.
#pragma once

#include "tfgraft/check/verdict.h"
#include "tfgraft/offload/layer_precision.h"
#include "tfgraft/precision/options.h"

namespace tfgraft {

struct LayerChoices {
  int64_t weights;
  /// The types to choose among, in order, from float32 on.
  LayerTypes types;
  /// Otherwise int4 must be the layer's fastest type, as it is where the time goes on reading the weights.
  bool takes_int4_for_its_size = false;
};

/// All that the search can ask of a model.
class LayerMeter {
 public:
  virtual ~LayerMeter() = default;

  virtual std::vector<LayerTimes> time(const std::vector<LayerPrecisions>& forms) = 0;
  /// The square of the relative error that this layer alone causes. These squares nearly add up over layers.
  virtual double squared_error(size_t layer, LayerType type) = 0;
  /// Judges the whole model, on inputs that calibration never saw.
  virtual Verdict judge(const LayerPrecisions& precisions) = 0;
};

/// The share of its budget that a model may use. The rest is left in hand for inputs that no check saw.
constexpr double kShareOfBudget = 0.9;

struct TriedVariant {
  LayerPrecisions precisions;
  double error;
  /// The speedup over float32.
  double speedup;
  /// The output that has the error.
  std::string where;
  bool is_kept = false;
};

struct LayerSearchResult {
  LayerPrecisions precisions;
  double speedup = 1;
  /// Each layer's part of the squared error, and the reason for each layer that was left in float32.
  std::vector<double> error_shares;
  std::vector<std::string_view> reasons;
  std::vector<TriedVariant> variants;
};

/// The result is within the budget and no slower than float32, or else every layer is float32.
LayerSearchResult search_layer_types(const std::vector<LayerChoices>& layers, LayerMeter& meter, SearchLimits limits,
                                     const std::function<void(const std::string&)>& progress);

}  // namespace tfgraft
