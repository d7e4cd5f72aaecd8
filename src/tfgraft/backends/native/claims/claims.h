// The nodes that the native engine takes. A refusal is empty if the node is fine.
#pragma once

#include "program/operation.h"
#include "tfgraft/analysis/facts.h"

namespace tfgraft::lowering {

bool supports(Symbol op);
/// These are supported too where there is an error budget, since a last bit decides which step a number lands on.
bool is_fake_quant(Symbol op);
/// For such a node. Nothing unless its steps are those of a byte.
std::optional<native::Quantization> quantization_of(const Node& fake_quant, const Facts& facts);

/// Why the engine could not give TensorFlow's answer for this node of a supported op.
std::string_view refusal(const Node& node, const Facts& facts);
/// For a node that the engine takes, and that is no loop or branch: false if it runs as a host op.
bool is_planned(const Node& node, const Facts& facts);

/// These only hand their inputs on, so they need no step.
inline bool only_forwards(Symbol op) {
  return op.is_any({op::Identity, op::IdentityN, op::Snapshot, op::NoOp, op::StopGradient, op::PreventGradient});
}
inline bool is_loop(Symbol op) { return op.is_any({op::While, op::StatelessWhile}); }
inline bool is_branching(Symbol op) { return op.is_any({op::If, op::StatelessIf, op::Case, op::StatelessCase}); }

}  // namespace tfgraft::lowering
