#pragma once

#include "tfgraft/ir/model.h"
#include "tfgraft/partition/cluster_spec.h"

namespace tfgraft {

/// Puts each constant on the task that reads it, and copies small ones that several tasks read.
void localize_constants(Model& model, const ClusterSpec& cluster);

/// Replaces the tensors that cross between two tasks at one stage by one, and a node's control edges from one task by
/// one. Values stay bit for bit. Returns, by reason, how many crossing tensors were left alone.
std::map<std::string_view, int> fuse_transfers(Model& model, const ClusterSpec& cluster);

}  // namespace tfgraft
