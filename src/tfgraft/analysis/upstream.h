#pragma once

#include <functional>

#include "tfgraft/analysis/calls.h"

namespace tfgraft {

/// A value of the main graph, or of the body of a loop, a branch or a call.
struct NestedValue {
  Value value;
  /// Null for the main graph.
  Function* function = nullptr;
};

/// The values that one is computed from, itself included, in and out of bodies and round loops. What only decides
/// whether a body runs is left out. The walk goes on to a node's input only if `follows` says so.
std::vector<NestedValue> values_upstream(const Model& model, NestedValue start,
                                         const std::function<bool(const Node& node, Value input)>& follows);

}  // namespace tfgraft
