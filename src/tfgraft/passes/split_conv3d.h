#pragma once

#include "tfgraft/analysis/facts.h"
#include "tfgraft/rewrite/graph_editor.h"

namespace tfgraft {

/// For a Conv3D with channels last: whether enough of its sizes are known for `split_conv3d`.
bool can_split_conv3d(const Node& node, const Facts& facts);
/// Turns a Conv3D that has groups or dilations into ops that run without XLA, and leaves any other as it is.
void split_conv3d(Node& node, const Facts& facts, GraphEditor& editor);

}  // namespace tfgraft
