// Finds the outputs that a model picks by their scores. One small error in a score changes such an output outright.
#pragma once

#include "tfgraft/analysis/upstream.h"

namespace tfgraft {

/// Ids that an arg-max or a top-k of the main graph gives.
struct Ranking {
  Node* picker;
  /// The nodes that turn positions into ids, such as a Gather from a table of names, in order, each with the slot at
  /// which it takes them. Nodes that only reshape or cut the list are left out.
  std::vector<Use> labelling;
};

struct OutputOrigin {
  std::optional<Ranking> ranking;
  /// The arg-maxes of a decoder, each of which picks a token that later ones see. They are given if the output has
  /// their results as integers, and so may be the tokens.
  std::vector<NestedValue> token_pickers;
  /// The output depends in any way on an arg-max, or on a non-maximum suppression.
  bool follows_tokens = false;
  bool follows_suppression = false;
  /// It depends on a top-k, and no layer or sum lies between.
  bool follows_top_k = false;
  /// It depends on a suppression, or so on which items a top-k picked, and not only on their scores.
  bool follows_picks = false;
};

/// For a value of the main graph. The model must be inlined.
OutputOrigin origin_of(const Model& model, Value output);

inline bool is_arg_extreme(const Node& node) { return node.op().is_any({op::ArgMax, op::ArgMin}); }

}  // namespace tfgraft
