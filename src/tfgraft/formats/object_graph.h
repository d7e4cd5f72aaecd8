#pragma once

// A TensorFlow 2 SavedModel also describes the Python objects that were saved. tf.saved_model.load fills variables by
// that description, and a Session by the restore op. The two need not agree.

#include <string>
#include <string_view>

#include "tfgraft/ir/model.h"

namespace tfgraft {

/// The encoded object graph of an encoded meta graph; empty if it has none.
std::string object_graph_of(std::string_view meta_graph);

/// The objects that the main graph passes to the functions that captured them, each with the value that it passes.
std::vector<std::pair<int, Value>> captured_in_main_graph(const Model& model);

/// Makes the restore op also fill the variables that only the object graph ties to the checkpoint. A Keras 3 model
/// saved by tf.saved_model.save restores copies of its variables, and not those that its signatures read.
void bind_through_object_graph(Model& model);

}  // namespace tfgraft
