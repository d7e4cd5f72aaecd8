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

  LayerTypeChooser(const NarrowingSearch& options, const Model& model, const Selection& clusters, Means means,
                   const SelectionJudge& judge, const Console& console);

  Selection narrowed_clusters() const { return model_.with(result_.precisions); }
  /// There are no samples now, but the clusters have the very bytes that the plan's samples checked.
  bool repeats_checked_plan() const { return repeats_checked_plan_; }
  /// Describes the layers of the clusters that were written in the end.
  Report describe(const Selection& written, const ModelFacts& facts) const;

 private:
  /// Covers each cluster's program and weights, in any order.
  static std::string fingerprint_of(const Selection& clusters);
  /// The layers are for a GPU's tensor cores, and this machine has none.
  bool lacks_tensor_cores() const;
  bool is_kept_wide(const ModelLayers::Layer& layer) const;
  /// The types that the flags allow.
  LayerTypes allowed_types(const ModelLayers::Layer& layer) const;
  /// The allowed types that can gain on this machine.
  LayerTypes useful_types(const ModelLayers::Layer& layer) const;
  /// Of those, the ones that store nothing that the layer's lender does not.
  LayerTypes types_to_search(const ModelLayers::Layer& layer) const;
  void follow(const RecordedPlan& plan);
  void follow_rule();
  /// Among the layers that lack samples, or the others. The rest keep their types.
  void search(bool lacking_samples, const Checker& checker, const SelectionJudge& judge, SearchLimits limits,
              const Console& console);

  // These, and `describe`, are in layer_report.cpp.
  std::string_view reason_for(size_t layer) const;
  Report describe_layers(const LayerTypes& types) const;
  Report describe_weights(const LayerTypes& types) const;
  Report explain_why_nothing_is_narrow() const;

  const NarrowingOptions& options_;
  /// The entry points that have samples, or had them when the plan was made.
  EntryPoints sampled_;
  ModelLayers model_;
  /// The speed-up and the variants are those of the layers that have samples.
  LayerSearchResult result_;
  /// What the layers are held to, with a search or a plan. Nothing if there is no check.
  std::optional<Tolerance> budget_;
  bool has_searched_ = false;
  bool has_samples_ = false;
  bool repeats_checked_plan_ = false;
};

}  // namespace tfgraft
