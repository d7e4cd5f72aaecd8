#pragma once

#include "tfgraft/analysis/checkpoint_reads.h"
#include "tfgraft/rewrite/graph_editor.h"

namespace tfgraft {

/// Adds a RestoreV2 with an output for each read.
Node& add_restore(GraphEditor& editor, const std::string& name, Value prefix, const std::vector<CheckpointRead>& reads,
                  const std::vector<DType>& dtypes);

/// Drops the variables that are restored and never used, so that they take no room on a server. A Keras 3 model is
/// saved with such a copy of each weight.
void drop_unused_variables(Model& model);

/// Has each task read its own variables from the checkpoint, so that they never cross the network.
void restore_on_each_task(Model& model);

}  // namespace tfgraft
