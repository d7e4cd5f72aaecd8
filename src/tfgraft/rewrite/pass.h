#pragma once

#include "tfgraft/rewrite/rewriter.h"

namespace tfgraft {

struct Rule {
  /// The op types of the nodes that the rule looks at, separated by spaces; empty for all.
  std::string_view ops;
  Outcome (*apply)(Node& root, Rewriter& rewriter);
  /// Rules see only pure nodes unless they ask for the others too.
  bool takes_effects = false;
};

using Rules = std::span<const Rule>;

/// Why a pass left a node as it was.
struct Refusal {
  std::string node;
  std::string reason;
};
using Refusals = std::vector<Refusal>;

struct Pass {
  std::string_view name;
  std::string_view summary;
  /// A pass is either a change to the whole model, which returns how many changes it made, or rules. The rules of all
  /// passes share each sweep over the graph.
  int (*run)(Model&, Refusals&) = nullptr;
  Rules (*rules)() = nullptr;
  bool on_by_default = true;
  /// No bit of any result changes, whichever kernels TensorFlow picks for the new ops.
  bool exact = true;
  /// The pass may read a large weight, which loads the weight from the checkpoint.
  bool reads_weights = false;
  /// The pass only takes nodes away or makes them visible, so the model's own ops run, and cannot run slower.
  bool keeps_ops = false;
  /// The pass writes composites, so it runs by default before a backend that takes them.
  bool makes_composites = false;
  /// In place of `run` and `rules`: the sweep merges each node with an equal earlier one, once the rules have seen it.
  bool merges_duplicates = false;
  /// The pass's changes may hold only at the sizes that the inputs declare, so the result then checks those sizes.
  bool relies_on_sizes = true;
  /// The whole-model pass runs only once the others have nothing left to change, so that they have the first pick.
  bool waits_for_others = false;
};

}  // namespace tfgraft
