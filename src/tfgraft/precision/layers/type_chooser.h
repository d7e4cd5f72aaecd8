#pragma once

#include "tfgraft/check/checker.h"
#include "tfgraft/offload/recorded_plan.h"
#include "tfgraft/precision/layers/layer_search.h"
#include "tfgraft/precision/layers/model_layers.h"

namespace tfgraft {

/// Writes the model with these clusters, and checks it.
using SelectionJudge = std::function<Verdict(const Selection&)>;

/// Gives the layers of a model's clusters their types: as a plan says, by a search, or with no checker, by rule.
class LayerTypeChooser {
 public:
  /// Each of these may be null.
  struct Means {
    const Checker* checker;
    Trials* trials;
    const RecordedPlan* plan;
  };

  LayerTypeChooser(const NarrowingSearch& options, const Selection& clusters, Means means, const SelectionJudge& judge,
                   const Console& console);

  Selection narrowed_clusters() const { return model_.with(result_.precisions); }
  /// Describes the layers of the clusters that were written in the end.
  Report describe(const Selection& written, const ModelFacts& facts) const;

 private:
  /// The layers are for a GPU's tensor cores, and this machine has none.
  bool lacks_tensor_cores() const;
  bool is_kept_wide(const ModelLayers::Layer& layer) const;
  /// The types that the flags allow.
  LayerTypes allowed_types(const ModelLayers::Layer& layer) const;
  /// The allowed types that can gain on this machine.
  LayerTypes useful_types(const ModelLayers::Layer& layer) const;
  void follow(const RecordedPlan& plan);
  void follow_rule();
  std::string_view reason_for(size_t layer) const;

  const NarrowingOptions& options_;
  ModelLayers model_;
  LayerSearchResult result_;
  /// Only if there was a search.
  std::optional<Tolerance> tolerance_;
};

}  // namespace tfgraft
