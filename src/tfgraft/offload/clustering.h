#pragma once

#include <vector>

#include "tfgraft/analysis/calls.h"
#include "tfgraft/ir/traversal.h"

namespace tfgraft {

/// Nodes are clustered only with others of the same colour, and not at all if it is kUnclaimed.
using Colours = NodeMap<int>;
constexpr int kUnclaimed = 0;

/// Groups connected claimed nodes, each group in topological order. Replacing every group by one node makes no cycle,
/// and changes neither what is dead, nor the loop that anything runs in, nor the feeds and effects that a fetch needs.
std::vector<std::vector<Node*>> find_clusters(const Model& model, const Region& region, const Colours& colours);

/// Whether anything outside the members reads one of their outputs.
bool gives_values(const std::vector<Node*>& members);

/// Cuts a cluster, whose members are in topological order, into consecutive runs with about this many outputs each.
/// Such runs make no cycle.
std::vector<std::vector<Node*>> cut_by_outputs(const std::vector<Node*>& members, size_t most_outputs);

}  // namespace tfgraft
