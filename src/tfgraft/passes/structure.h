#pragma once

// Passes that work on a model as a whole. Those that return a number count their changes.

#include <string>
#include <vector>

#include "tfgraft/rewrite/pass.h"

namespace tfgraft {

/// On a PreventGradient that stands where the original had a gradient of its own.
constexpr std::string_view kLostGradientMessage = "tfgraft does not keep custom gradients; use the original model";

/// Removes the nodes and functions that nothing needs.
int prune(Model& model);
/// Inlines calls, and gives each remaining loop, branch and call functions of its own.
int inline_calls(Model& model, Refusals& refusals);
/// Unmarks the `jit_compile` calls that mean the same without XLA, so that they can be inlined.
int unmark_jit_calls(Model& model, Refusals& refusals);
/// Unmarks the others too. They then refuse what XLA lets through, such as an index out of range.
int unmark_all_jit_calls(Model& model, Refusals& refusals);
/// Turns variables that only the checkpoint writes into constants.
int freeze_variables(Model& model, Refusals& refusals);
/// Turns each lookup in a table that only the init op fills into a TfGraftLookup, which holds the keys and the values.
int freeze_tables(Model& model, Refusals& refusals);
/// Stops restoring tensors that nothing uses, and forgets the saver when none is left.
void trim_saver(Model& model);
/// Forgets placements on other machines and on accelerators. A plain pin to the CPU stays.
int clear_devices(Model& model, Refusals& refusals);
/// Gives an input of unknown rank the only rank at which its consumers can run.
int learn_ranks(Model& model, Refusals& refusals);
/// Removes branches whose predicate is constant.
int fold_branches(Model& model, Refusals& refusals);
/// Removes the unused arguments and results of loops and branches, and moves small constants into them.
int trim_calls(Model& model);

/// Turns each loop that is an LSTM or a GRU into one node.
int find_recurrences(Model& model, Refusals& refusals);

/// Turns the TensorArrays of one graph into TensorLists, where each element is provably written and read in turn.
int raise_tensor_arrays(Graph& graph, const Facts& facts, Refusals& refusals);
/// Turns TensorFlow 1's loops into While nodes, its conditionals into If nodes, and its arrays into lists.
int raise_control_flow(Model& model, Refusals& refusals);

/// Computes only the positions that a slice keeps.
int push_slices(Model& model, Refusals& refusals);

}  // namespace tfgraft
