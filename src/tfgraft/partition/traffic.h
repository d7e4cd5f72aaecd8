#pragma once

// The bytes that a step of a placed graph sends.

#include "tfgraft/ir/model.h"
#include "tfgraft/partition/cluster_spec.h"

namespace tfgraft {

/// A tensor the size of a whole variable that crosses between tasks in each step.
struct WholeTransfer {
  std::string variable;
  std::string tensor;
  int64_t bytes;
  /// The variable is an embedding table or one of its slots, of which a step should need only some rows.
  bool is_table;
};

/// One for each such variable, the largest first. Initialising and restoring are not steps.
std::vector<WholeTransfer> find_whole_transfers(const Model& model, const ClusterSpec& cluster);

/// Which lookups on another task send each distinct id once.
enum class DistinctIds : uint8_t { Never, WhenLarge, Always };

/// Has such lookups fetch each row once, and repeat it where it is read. Returns how many there are.
int send_distinct_ids(Model& model, const ClusterSpec& cluster, DistinctIds which);

}  // namespace tfgraft
