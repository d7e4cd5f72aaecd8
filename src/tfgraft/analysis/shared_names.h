#pragma once

#include <map>
#include <string>

#include "tfgraft/ir/model.h"
#include "tfgraft/ops/op.h"

namespace tfgraft {

/// Handles that share a name are one variable, which may be filled through one and read through another. Counts them in
/// the main graph and in every function.
inline std::map<std::string, int> count_handles_by_shared_name(const Model& model) {
  std::map<std::string, int> handles;
  const auto count_in = [&](const Graph& graph) {
    for (const Node* node : graph.nodes()) {
      if (node->op() == op::VarHandleOp) ++handles[node->text("shared_name")];
    }
  };
  count_in(model.graph);
  for (const auto& [name, function] : model.functions) count_in(function.body);
  return handles;
}

}  // namespace tfgraft
