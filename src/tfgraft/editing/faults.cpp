#include "tfgraft/editing/faults.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include <algorithm>

#include "tfgraft/analysis/deadness.h"
#include "tfgraft/analysis/signature_graph.h"

namespace tfgraft {
namespace {

std::string fault_key(std::string_view kind, std::string_view scope, const Node& node) {
  return fmt::format("{} {} {}", kind, scope, node.name());
}

void find_missing_inputs(const Model& model, Signature signature, std::string_view title, Faults& faults) {
  if (model.package) {
    for (const Asset& asset : model.package->assets) signature.inputs.push_back({.tensors = {asset.tensor}});
  }
  for (const Node* node : evaluation_order(model.graph, signature)) {
    if (!node->op().is_any({op::Placeholder, op::PlaceholderV2})) continue;
    faults[fault_key("input", title, *node)] =
        fmt::format("{} needs the placeholder '{}', which is not among its inputs", title, node->name());
  }
}

void find_missing_inputs(const Model& model, Faults& faults) {
  for (const Signature& signature : model.signatures) {
    const std::string title = fmt::format("the {} '{}'", signature.is_method ? "method" : "signature", signature.name);
    find_missing_inputs(model, signature, title, faults);
  }
  Signature loading;
  for (const Node* node : model.loading_ops()) loading.targets.push_back(node->name());
  find_missing_inputs(model, loading, "loading the model", faults);
}

void find_escapes(const Region& region, Faults& faults) {
  const Graph& graph = *region.graph;
  if (std::ranges::none_of(graph.nodes(), [](const Node* node) { return is_merge(*node); })) return;
  const std::vector<Node*> order = topological_order(graph);
  const NodeMap<int> classes = liveness_classes(graph, order, Frames(graph, order));
  absl::flat_hash_set<int> seen;
  for (const Node* node : order) {
    // A Merge of two opposite branches runs whenever their Switch does. Any other has a class of its own.
    const bool has_own_class = seen.insert(classes[*node]).second;
    if (!is_merge(*node)) continue;
    const auto runs_as_often = [&](Value input) {
      return is_next_iteration(*input.node) && classes[*input.node] == classes[*node];
    };
    if (!is_loop_merge(*node) && has_own_class) {
      faults[fault_key("branch", region.name, *node)] = fmt::format(
          "the inputs of '{}' (Merge) no longer come from opposite branches; a value of a TensorFlow 1 branch must "
          "depend on its Switch",
          node->name());
    } else if (std::ranges::any_of(node->inputs(), runs_as_often)) {
      faults[fault_key("loop", region.name, *node)] = fmt::format(
          "the TensorFlow 1 loop of '{}' would never end; the next value of a loop variable must depend on the body",
          node->name());
    }
  }
}

}  // namespace

std::string describe_misfit(const Node& node, const Facts& facts) {
  const auto append = [&](std::string* out, Value input) {
    *out += fmt::format("'{}' {}", input.name(), to_string(facts[input].shape()));
  };
  return fmt::format("'{}' ({}) cannot run with its attrs on inputs of these shapes: {}", node.name(), node.op().str(),
                     absl::StrJoin(node.inputs(), ", ", append));
}

Faults find_faults(const Model& model, const ModelFacts& facts) {
  Faults faults;
  find_missing_inputs(model, faults);
  for (const Region& region : facts.regions()) {
    const Facts& own = facts.of(*region.graph);
    for (const Node* node : region.graph->nodes()) {
      if (own.is_malformed(*node)) faults[fault_key("shape", region.name, *node)] = describe_misfit(*node, own);
    }
    find_escapes(region, faults);
  }
  return faults;
}

}  // namespace tfgraft
