#pragma once

#include "tfgraft/ir/model.h"
#include "tfgraft/ir/traversal.h"

namespace tfgraft {

/// Numbers the nodes of the main graph so that nodes with equal numbers may always run together. Each fetch can be
/// asked for alone, and must not then need another feed or set off another effect.
NodeMap<int> demand_classes(const Model& model, const std::vector<Node*>& topological);

}  // namespace tfgraft
