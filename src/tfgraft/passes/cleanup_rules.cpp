// Nodes and control edges that do nothing.

#include <algorithm>

#include "tfgraft/passes/rules.h"

namespace tfgraft {
namespace {

/// What becomes of an edge from an anchor that the node's inputs wait for too.
enum class ImpliedEdges : uint8_t { Drop, Keep };

/// Waiting for a pure node matters only for the anchors behind it.
template <ImpliedEdges Implied>
Outcome reduce_control_edges(Node& root, Rewriter& rw) {
  if (root.controls().empty() || is_merge(root) || root.op() == op::ControlTrigger) return kNoMatch;
  Anchors::Set anchors;
  std::vector<Node*> kept;
  for (Node* source : root.controls()) {
    auto behind = rw.anchors().behind(*source);
    if (!behind || is_switch(*source)) {
      kept.push_back(source);
      continue;
    }
    const auto implied = [&](Value anchor) { return rw.anchors().inputs_imply(root, anchor); };
    if (Implied == ImpliedEdges::Drop)
      behind->erase(std::remove_if(behind->begin(), behind->end(), implied), behind->end());
    const bool direct = rw.anchors().is_anchor(*source) || Rewriter::is_gate(*source);
    // One node that gathers several anchors for several waiters saves edges.
    const bool saves_edges = behind->size() > 1 && source->op() == op::NoOp && source->dependents().size() > 1;
    if (!behind->empty() && (direct || saves_edges)) {
      kept.push_back(source);
    } else {
      anchors.insert(anchors.end(), behind->begin(), behind->end());
    }
  }
  if (kept.size() == root.controls().size()) return kNoMatch;
  rw.set_controls(root, anchors, kept);
  return kChanged;
}

bool crosses_devices(const Node& node) {
  const Symbol from = node.input(0).node->device;
  return !node.device.empty() && !from.empty() && node.device != from;
}

Outcome remove_identity(Node& root, Rewriter& rw) {
  if (!root.controls().empty() || crosses_devices(root)) return kNoMatch;
  if (root.op() == op::Identity && (root.pinned || (Rewriter::is_gate(root) && !root.dependents().empty())))
    return rw.bypass(root);
  return rw.replace(root, root.input(0));
}

Outcome split_identities(Node& root, Rewriter& rw) {
  if (root.pinned && root.num_outputs() > 1) return kNoMatch;
  return rw.replace(root, root.input_values());
}

Outcome remove_passing_assert(Node& root, Rewriter& rw) {
  return rw.is_filled_with(root.input(0), 1) ? rw.replace(root, Values()) : kNoMatch;
}

constexpr Rule kControlEdges[] = {{"", reduce_control_edges<ImpliedEdges::Drop>, true}};
constexpr Rule kPureControlEdges[] = {{"", reduce_control_edges<ImpliedEdges::Keep>, true}};

constexpr Rule kIdentities[] = {
    {"Identity StopGradient PreventGradient Snapshot", remove_identity},
    {"IdentityN", split_identities},
    {"Assert", remove_passing_assert, true},
};

constexpr Rule kCheckRemoval[] = {
    {"Assert", [](Node& root, Rewriter& rw) { return rw.replace(root, Values()); }, true},
    {"CheckNumerics CheckNumericsV2", [](Node& root, Rewriter& rw) { return rw.replace(root, root.input(0)); }, true},
};

}  // namespace

Rules control_edge_rules() { return kControlEdges; }
Rules pure_control_edge_rules() { return kPureControlEdges; }
Rules identity_rules() { return kIdentities; }
Rules check_removal_rules() { return kCheckRemoval; }

}  // namespace tfgraft
