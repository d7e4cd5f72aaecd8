#pragma once

#include "tfgraft/ir/model.h"

namespace tfgraft {

/// The nodes that a signature runs, less its inputs, each after those that it needs but for the back edges of loops.
/// The order follows from the edges alone, and not from when the nodes were made.
std::vector<Node*> evaluation_order(const Graph& graph, const Signature& signature);

/// A copy of a signature's inputs and of the nodes that it runs, under their own names. The inputs have no producers.
/// It costs what it holds, however large the rest of the model is.
Graph graph_of_signature(const Model& model, const Signature& signature);

}  // namespace tfgraft
