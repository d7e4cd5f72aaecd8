// Stock ops around a cluster that round its rows up to one of a few sizes, so that it is compiled for those alone.
#pragma once

#include "tfgraft/analysis/batch.h"

namespace tfgraft {

/// Marks the nodes that add rows to an input or take them off an output. The value itself is their first input.
constexpr std::string_view kPaddingAttr = "_tfgraft_padding";

/// Past the largest size, the sizes double. `pivot` is that of the node's loop, if it is in one.
void pad_rows(Graph& graph, Node& cluster, const BatchVerdict& batch, const Ints& sizes, Node* pivot);

}  // namespace tfgraft
