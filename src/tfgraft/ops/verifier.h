#pragma once

#include "tfgraft/ir/model.h"

namespace tfgraft {

/// Throws BadInput if a node has the wrong number or types of inputs for its op, or if there is a cycle.
void check_nodes(const Graph& graph);

/// Checks all that a pass could break: links, types, cycles, calls against their functions, and the interface.
void verify(const Model& model);

}  // namespace tfgraft
