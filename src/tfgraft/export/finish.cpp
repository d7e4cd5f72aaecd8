#include "tfgraft/export/finish.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "tfgraft/analysis/weights.h"
#include "tfgraft/export/identity.h"
#include "tfgraft/formats/graph_def.h"
#include "tfgraft/interface/twins.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/rewrite/call_edits.h"
#include "tfgraft/rewrite/decompose.h"
#include "tfgraft/rewrite/graph_editor.h"

namespace tfgraft {
namespace {

/// Gives each distinct weight one node outside all loops, and brings it to where it is wanted.
class WeightPool {
 public:
  explicit WeightPool(Graph& graph) : editor_(graph) {
    for (Node* node : weights_in(graph)) {
      if (node->controls().empty()) outermost_.try_emplace(node->attr<Tensor>("value"), node->output());
    }
  }

  Value beside(const Node& node, const Tensor& weight) {
    Value& shared = outermost_[weight];
    if (!shared) shared = editor_.add_constant(node.name() + "/weight", weight).output();
    return editor_.bring_into(editor_.frames().of(node), shared);
  }

  void take_out_of_loops() {
    for (Node* node : weights_in(editor_.graph())) {
      if (editor_.frames().of(*node) != 0)
        editor_.become(*node, op::Identity, {beside(*node, node->attr<Tensor>("value"))});
    }
  }

 private:
  GraphEditor editor_;
  absl::flat_hash_map<Tensor, Value, TensorHash> outermost_;
};

/// Each weight of a body becomes one more argument, which the caller passes and a loop hands on unchanged.
void hoist_from_bodies(Graph& graph, Node& caller, const CallSite& site, WeightPool& pool) {
  Values operands = caller.input_values();
  absl::flat_hash_map<Tensor, size_t, TensorHash> positions;
  for (Function* function : site.bodies) {
    for (Node* node : weights_in(function->body)) {
      const Tensor weight = node->attr<Tensor>("value");
      const auto [entry, added] = positions.try_emplace(weight, function->arguments.size());
      if (added) {
        operands.push_back(pool.beside(caller, weight));
        for (Function* each : site.bodies) each->add_argument("tfgraft_weight", weight.dtype());
        if (site.kind == CallSite::Kind::Loop)
          site.bodies[0]->add_result("tfgraft_weight_out", site.bodies[0]->arguments.back()->output());
      }
      const Value argument = function->arguments[entry->second]->output();
      GraphEditor(function->body).become(*node, op::Identity, {argument});
      if (node->controls().empty()) function->body.replace_uses(node->output(), argument);
      if (!node->is_used()) function->body.erase(*node);
    }
  }
  if (!positions.empty()) reconnect_call(graph, caller, site, operands);
}

void name_by_content(Model& model, Node& caller, std::map<std::string, std::string>& renamed) {
  rename_bodies(caller, [&](const std::string& name) {
    const size_t hash = std::hash<std::string>()(encode_function(*model.find_function(name)));
    renamed[name] = fmt::format("{}_tfgraft_{:016x}", name.substr(0, name.find("_tfgraft")), hash);
    return renamed[name];
  });
}

void finish_region(Model& model, const Region& region, std::map<std::string, std::string>& renamed) {
  const std::vector<Node*> nodes = region.graph->nodes();
  if (std::ranges::none_of(nodes, [](const Node* node) { return is_enter(*node) || !body_attrs(*node).empty(); }))
    return;
  WeightPool pool(*region.graph);
  for (Node* node : nodes) {
    const auto site = call_site(model, *node);
    if (!site) continue;
    // Grappler would lower the node to Switch and Merge, which `jit_compile` then refuses.
    if (region.is_jit_compiled) node->attrs.erase("_lower_using_switch_merge");
    hoist_from_bodies(*region.graph, *node, *site, pool);
    name_by_content(model, *node, renamed);
  }
  pool.take_out_of_loops();
}

void finish_functions(Model& model) {
  std::map<std::string, std::string> renamed;
  // Innermost first, so that a weight moves out through every caller in turn.
  const std::vector<Region> regions = regions_of(model);
  for (const Region& region : std::views::reverse(regions)) finish_region(model, region, renamed);
  decltype(model.functions) functions;
  for (auto& [name, function] : model.functions) {
    // Equal bodies are one function again from here on.
    function.exclusive = false;
    functions.try_emplace(renamed.contains(name) ? renamed[name] : name, std::move(function));
  }
  model.functions = std::move(functions);
}

/// In a graph so old that a Placeholder cannot say "scalar", PlaceholderV2 can. Its readers may need that shape to
/// load.
void keep_scalar_feeds_scalar(Model& model) {
  if (model.producer > kLastWithoutScalarPlaceholders) return;
  GraphEditor editor(model.graph);
  for (Node* node : model.graph.nodes()) {
    if (node->op() == op::Placeholder && node->attr<Shape>("shape") == Shape{Ints()})
      editor.become(*node, op::PlaceholderV2, {}, {{"dtype", node->output().dtype()}, {"shape", Shape{Ints()}}});
  }
}

}  // namespace

void hoist_weights(Model& model, Graph& graph) {
  WeightPool pool(graph);
  for (Node* node : graph.nodes()) {
    const auto site = call_site(model, *node);
    if (!site) continue;
    // Recurses on the nesting of functions, which the inline pass bounds.
    for (Function* function : site->bodies) hoist_weights(model, function->body);
    hoist_from_bodies(graph, *node, *site, pool);
  }
}

void finish_for_writing(Model& model) {
  bring_twins_back(model);
  decompose_composites(model);
  keep_scalar_feeds_scalar(model);
  trim_saver(model);
  if (model.package && model.package->restore_op.empty() && model.package->other_graphs.empty())
    model.package->checkpoint.clear();
  finish_functions(model);
  if (!model.package) return;
  model.package->digest = digest_of_constants(model);
  store_weights(model);
}

}  // namespace tfgraft
