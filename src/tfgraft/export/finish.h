#pragma once

// The last steps before a model is written.

#include "tfgraft/ir/model.h"
#include "tfgraft/support/warn.h"

namespace tfgraft {

/// If a rewrite has relied on the sizes that inputs and variables declare, makes the model refuse any others.
void add_size_checks(Model& model);

/// Moves weights out of functions and loops into the main graph, and for a SavedModel on into its checkpoint.
/// Names each rewritten function after its content, so that it cannot clash with the original in one process.
void finish_for_writing(Model& model);

/// Moves the weights of the functions that this graph runs, at any depth, out into the graph.
void hoist_weights(Model& model, Graph& graph);

/// Makes variables of the main graph's weights, and a saver for them and for the state that was there.
void store_weights(Model& model);

/// For a finished model whose source had Python objects: makes the package's `written_objects`, and their functions.
/// If that cannot be done, the methods join the omissions. Returns the nodes that the functions capture.
std::vector<Node*> describe_objects(Model& model);
/// After `describe_objects`: takes the methods' own entry points out of the main graph, where no caller can name them.
void keep_methods_in_functions_only(Model& model, const std::vector<Node*>& captured);

/// Holds the ops that a GraphDef made from a SavedModel must run once.
constexpr const char* kLoadingSignature = "__loading";

/// Keeps a SavedModel's remaining state as ops to run once, and says which they are.
void convert_to_graph_def(Model& model, const Warn& warn);
void convert_to_saved_model(Model& model);

}  // namespace tfgraft
