#pragma once

#include <string_view>

#include "runtime/row_splitter.h"
#include "runtime/runner.h"

namespace tfgraft::runtime {

/// The stored inputs of a node, which must outlive its runner. docs/reference/stored-form.md describes them.
struct StoredCluster {
  std::string_view program;
  std::string_view source;
  std::vector<std::string_view> weights;
  /// Empty if there is none.
  std::string_view fallback_graph;
  /// The node's attr.
  std::string_view device;
};

/// Throws std::invalid_argument if the cluster is malformed.
using MakeRunner = std::unique_ptr<Runner> (*)(const StoredCluster& cluster, const Batching& batching);

/// For the `backend` attr of a node. Throws std::invalid_argument if this plugin does not know the backend.
MakeRunner runner_maker_for(std::string_view backend);

}  // namespace tfgraft::runtime
