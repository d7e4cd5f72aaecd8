#include "tfgraft/offload/xla_guards.h"

#include <cmath>

#include "tfgraft/analysis/calls.h"
#include "tfgraft/ops/signature.h"

namespace tfgraft {
namespace {

/// Marks a guard's SelectV2. The unguarded value is its last input.
constexpr std::string_view kNanGuardAttr = "_tfgraft_nan_guard";

void visit_at_any_depth(Model& model, Graph& graph, void (*visit)(Graph&, Node&)) {
  for (Node* node : graph.nodes()) {
    visit(graph, *node);
    if (const auto site = call_site(model, *node)) {
      for (Function* function : site->bodies) visit_at_any_depth(model, function->body, visit);
    }
  }
}

void guard_against_lost_nan(Graph& graph, Node& node) {
  if (!node.op().is_any({"Relu6", "ClipByValue", "Maximum", "Minimum", "Max", "Min"})) return;
  const Value result = node.output();
  if (!is_float(result.dtype())) return;
  const std::string name = node.name() + "/nan_guard";
  const auto is_nan = [&](int slot) { return add_op(graph, name, "IsNan", {node.input(slot)}).output(); };
  Value lost = is_nan(0);
  if (node.op().is_any({"Maximum", "Minimum"})) lost = add_op(graph, name, "LogicalOr", {lost, is_nan(1)}).output();
  if (node.op().is_any({"Max", "Min"}))
    lost = add_op(graph, name, "Any", {lost, node.input(1)}, {{"keep_dims", node.flag("keep_dims")}}).output();
  const Value nan = add_constant(graph, name, Tensor::scalar(result.dtype(), NAN)).output();
  Node& guard = add_op(graph, name, "SelectV2", {lost, nan, nan}, {{kNanGuardAttr, true}});
  graph.replace_uses(result, guard.output());
  graph.set_input(guard, 2, result);
}

}  // namespace

void add_nan_guards(Model& model, Graph& graph) { visit_at_any_depth(model, graph, guard_against_lost_nan); }

void bypass_nan_guards(Model& model, Graph& graph) {
  visit_at_any_depth(model, graph, [](Graph& own, Node& node) {
    if (node.flag(kNanGuardAttr) && node.op() == "SelectV2") own.replace_uses(node.output(), node.input(2));
  });
}

}  // namespace tfgraft
