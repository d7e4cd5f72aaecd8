#pragma once

#include "tfgraft/analysis/facts.h"

namespace tfgraft {

/// A While node or a TensorFlow 1 loop, seen in the same way.
struct Loop {
  struct Variable {
    /// Before the loop.
    Value initial;
    /// The variable as the condition reads it, as the body reads it, and as the body returns it.
    Value tested;
    Value current;
    Value next;
    /// After the loop; null if there is no Exit for it.
    Value last;
  };

  std::vector<Variable> variables;
  Value condition;
  /// The While node, or the Enters.
  std::vector<Node*> entries;
  /// From each value that never changes inside the loop, to the same value outside it.
  absl::flat_hash_map<Value, Value> invariants;
  const Facts* body_facts = nullptr;
  const Facts* condition_facts = nullptr;

  /// Null unless the value never changes.
  Value outside(Value inner) const;
};

/// The innermost loops of a graph that have no effects, other than on TensorArrays.
std::vector<Loop> simple_loops(const Model& model, const Graph& graph, const ModelFacts& facts);

Value behind_identities(Value value);
/// Whether the body of a loop hands this argument on unchanged.
bool is_invariant(const Function& body, size_t position);

}  // namespace tfgraft
