#pragma once

#include "tfgraft/analysis/frames.h"

namespace tfgraft {

/// Numbers each node by the Switch conditions under which it runs. Nodes with equal numbers are live together or dead
/// together. 0 is "always".
NodeMap<int> liveness_classes(const Graph& graph, const std::vector<Node*>& topological, const Frames& frames);

}  // namespace tfgraft
