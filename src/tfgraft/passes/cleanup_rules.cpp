// Nodes and control edges that do nothing.

#include <algorithm>

#include "tfgraft/ops/signature.h"
#include "tfgraft/passes/rules.h"
#include "tfgraft/passes/structure.h"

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
    // A node waits for an EnsureShape so that a request of another size is refused.
    if (!behind || is_switch(*source) || source->op() == op::EnsureShape) {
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

/// Whether a gradient could flow into the value.
bool is_differentiable(Value value, const Rewriter& rw) {
  const DType dtype = value.dtype();
  return !rw.constant(value) && !is_index(dtype) && dtype != DType::Bool && dtype != DType::String;
}

Outcome remove_needless_gradient_stop(Node& root, Rewriter& rw) {
  return is_differentiable(root.input(0), rw) ? kNoMatch : remove_identity(root, rw);
}

/// tf.nn.silu has a gradient of its own only to save memory.
bool wraps_swish(const Node& node) {
  const Node* product = node.op() == op::IdentityN ? node.input(0).produced_by(op::Mul) : nullptr;
  const auto factors =
      product ? split_operands(*product, [](Value factor) { return factor.produced_by(op::Sigmoid); }) : std::nullopt;
  if (!factors) return false;
  // It is spelt x * sigmoid(beta * x), unless a beta of 1 has been removed.
  const Value gated = factors->first.node->input(0);
  const Node* scaled = gated.produced_by(op::Mul);
  return gated == factors->second || (scaled && split_operands(*scaled, [&](Value x) { return x == factors->second; }));
}

/// tf.custom_gradient and gradient_override_map mark a node with a gradient that is not its op's. No rewrite keeps that
/// gradient, so asking for it becomes an error.
Outcome refuse_custom_gradient(Node& root, Rewriter& rw) {
  constexpr std::string_view kGradientAttr = "_gradient_op_type";
  if (!root.attrs.find(kGradientAttr) || !body_attrs(root).empty() || is_flow_primitive(root) ||
      root.inputs().empty() || !find_signature(root.op()))
    return kNoMatch;
  Attrs attrs = root.attrs;
  attrs.erase(kGradientAttr);
  Values results = root.op() == op::IdentityN ? root.input_values()
                                              : rw.add(root.op().str(), root.input_values(), attrs).node->outputs();
  for (int i = 0; i < root.num_outputs() && !wraps_swish(root); ++i) {
    if (rw.is_needed(root.output(i)) && is_differentiable(results[i], rw))
      results[i] = rw.add(op::PreventGradient, {results[i]}, {{"message", std::string(kLostGradientMessage)}});
  }
  return rw.replace(root, results);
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
    {"", refuse_custom_gradient},
    {"Identity Snapshot", remove_identity},
    {"StopGradient PreventGradient", remove_needless_gradient_stop},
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
