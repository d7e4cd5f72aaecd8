// A constant for each op type, so that a misspelt one does not compile: node.op() == op::Conv2D.
#pragma once

#include <string_view>

namespace tfgraft::op {

#include "tfgraft/ir/op_names.inc"

// The argument and result nodes of a function, and the node that waits for its effects.
inline constexpr std::string_view Arg = "_Arg";
inline constexpr std::string_view Retval = "_Retval";
inline constexpr std::string_view Effects = "_Effects";
/// Stands for the source of a dangling edge.
inline constexpr std::string_view Missing = "_Missing";

// Ops that TensorFlow does not ship.
inline constexpr std::string_view TfGraftCluster = "TfGraftCluster";
inline constexpr std::string_view TfGraftRecurrence = "TfGraftRecurrence";
inline constexpr std::string_view TfGraftMaskedRecurrence = "TfGraftMaskedRecurrence";
inline constexpr std::string_view TfGraftLookup = "TfGraftLookup";
inline constexpr std::string_view NeuronOp = "NeuronOp";

}  // namespace tfgraft::op
