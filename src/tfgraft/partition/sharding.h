#pragma once

#include "tfgraft/ir/model.h"

namespace tfgraft {

/// Splits each embedding table that, with its optimiser's slots, is larger than `limit` bytes into shards of
/// consecutive rows. Returns the number of shards by table. Throws Failure for a variable that cannot be split.
std::map<std::string, int> shard_large_tables(Model& model, int64_t limit, int servers);

/// Has each task read its own variables from the checkpoint, so that they never cross the network.
void restore_on_each_task(Model& model);

}  // namespace tfgraft
