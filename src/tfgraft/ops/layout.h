#pragma once

#include "tfgraft/ir/graph.h"

namespace tfgraft {

/// Whether the node's data_format is NCHW or NCDHW.
inline bool channels_first(const Node& node) {
  return node.attrs.find("data_format") && node.text("data_format").starts_with("NC");
}
inline int channel_axis(const Node& node, int rank) { return channels_first(node) ? 1 : rank - 1; }
inline int first_spatial_axis(const Node& node) { return channels_first(node) ? 2 : 1; }

}  // namespace tfgraft
