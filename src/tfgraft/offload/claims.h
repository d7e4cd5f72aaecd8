#pragma once

#include <map>

#include "tfgraft/analysis/decisions.h"
#include "tfgraft/offload/backend.h"
#include "tfgraft/offload/rounding_hazards.h"

namespace tfgraft {

struct ClaimOptions {
  /// Op types, or patterns for node names with * and ?.
  std::vector<std::string> excluded;
  std::vector<std::string> forced;
  /// Takes the place of the backend's list of op types.
  std::optional<std::vector<std::string>> supported_ops;
  int min_cluster_size = 1;
  /// The result is to run without TensorFlow, so no cluster is too small.
  bool takes_all = false;
};

/// Whether the node is a convolution or a matrix product, or runs one in its bodies.
bool holds_layer(const Model& model, const Node& node);

/// Decides which nodes are offered to a backend, and which clusters are worth a call to it.
class Claims {
 public:
  Claims(const Model& model, const Backend& backend, ClaimOptions options)
      : model_(model), backend_(backend), options_(std::move(options)) {}

  static constexpr std::string_view kUnknownRank = "the rank of an input or output is unknown";

  /// Only a backend that takes whole signatures can do without ranks.
  void allow_unknown_ranks(bool allows) { allows_unknown_ranks_ = allows; }
  /// Why the node stays in TensorFlow; empty if it is claimed.
  std::string_view refusal(const Node& node, const Region& region, const ModelFacts& facts_of) const;
  /// Why these claimed nodes stay in TensorFlow; empty if they are to be compiled.
  /// `leaves_nothing` says that the other nodes of every signature are claimed too, so each cluster is worth its call.
  std::string_view refusal(const std::vector<Node*>& members, const Facts& facts, bool leaves_nothing) const;

 private:
  bool takes_effects_of(const Node& node) const;
  std::string_view operand_refusal(const Node& node, const Facts& facts, bool forced) const;
  bool takes_bodies(const Node& node, const ModelFacts& facts) const;

  const Model& model_;
  const Backend& backend_;
  ClaimOptions options_;
  bool allows_unknown_ranks_ = false;
  /// Found for each graph when first asked for.
  mutable std::map<const Graph*, RoundingHazards> hazards_;
  mutable Decisions decisions_{model_};
};

}  // namespace tfgraft
