#pragma once

#include <absl/container/flat_hash_map.h>

#include "tfgraft/ir/model.h"

namespace tfgraft {

/// Finds the value in the main graph that stands for each object that a method can capture: a variable, a table, a
/// constant or an asset.
class Captures {
 public:
  explicit Captures(Model& model);

  /// A null value if the main graph has none.
  Value find(int object);

 private:
  Value read_asset(const SavedObject& asset);
  Value find_resource(const SavedObject& resource) const;

  Model& model_;
  absl::flat_hash_map<int, Value> by_object_;
  absl::flat_hash_map<std::string, Value> by_checkpoint_key_;
  absl::flat_hash_map<std::string, Value> by_shared_identity_;
};

}  // namespace tfgraft
