#pragma once

#include "tfgraft/ir/model.h"

namespace tfgraft {

/// An op by which the restore op fills a resource.
struct Restoration {
  Value handle;
  Symbol op;
  /// For each of the op's other inputs, the checkpoint tensor that it is. Empty if it is anything but a whole one.
  std::vector<std::string> keys;
};

/// Looks into the functions that the restore op calls.
std::vector<Restoration> restorations_of(const Model& model);

/// Whether the node gives the handle of a variable, a table or the like, and takes only constants to make it.
bool makes_resource(const Node& node);

/// Equal for two nodes that give the same resource by naming it. Empty if the node names none.
std::string shared_identity_of(const Node& node);

}  // namespace tfgraft
