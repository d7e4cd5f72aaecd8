#include "tfgraft/passes/finish.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <ranges>

#include "tfgraft/analysis/frames.h"
#include "tfgraft/ir/error.h"
#include "tfgraft/ops/signature.h"
#include "tfgraft/passes/call_edits.h"
#include "tfgraft/passes/rewriter.h"
#include "tfgraft/passes/saver.h"
#include "tfgraft/passes/structure.h"

namespace tfgraft {
namespace {

bool is_weight(const Node& node) {
  if (node.op() != "Const" || node.fed) return false;
  const auto& value = node.attr<Tensor>("value");
  return value.is_real() && value.stored_size() >= kWeightBytes && value.stored_size() == value.dense_bytes() &&
         !value.uniform();
}

/// Gives each distinct weight one node outside all loops, and brings it to where it is wanted.
class WeightPool {
 public:
  explicit WeightPool(Graph& graph) : graph_(graph), frames_(graph, topological_order(graph)) {
    for (Node* node : weights_in(graph)) {
      if (node->controls().empty()) outermost_.try_emplace(node->attr<Tensor>("value"), node->output());
    }
  }

  Value beside(const Node& node, const Tensor& weight) {
    Value& shared = outermost_[weight];
    if (!shared) shared = add_constant(graph_, node.name() + "/weight", weight).output();
    return bring_into(frames_.of(node), shared);
  }

  void take_out_of_loops() {
    for (Node* node : weights_in(graph_)) {
      if (frames_.of(*node) != 0) become(graph_, *node, "Identity", {beside(*node, node->attr<Tensor>("value"))});
    }
  }

 private:
  Value bring_into(int frame, Value value) {
    std::vector<int> path;
    for (; frame != 0; frame = frames_[frame].parent) path.push_back(frame);
    for (const int each : std::views::reverse(path)) {
      Attrs attrs = frames_[each].enter->attrs;
      attrs.set("is_constant", true);
      value = add_op(graph_, value.node->name() + "/Enter", "Enter", {value}, attrs).output();
    }
    return value;
  }

  Graph& graph_;
  Frames frames_;
  absl::flat_hash_map<Tensor, Value, TensorHash> outermost_;
};

void hoist_from_bodies(Graph& graph, Node& caller, const CallSite& site, WeightPool& pool) {
  Values operands(caller.inputs().begin(), caller.inputs().end());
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
      become(function->body, *node, "Identity", {argument});
      if (node->controls().empty()) function->body.replace_uses(node->output(), argument);
      if (!node->is_used()) function->body.erase(*node);
    }
  }
  if (!positions.empty()) reconnect_call(graph, caller, site, operands);
}

void name_by_content(Model& model, Node& caller, std::map<std::string, std::string>& renamed) {
  for (const std::string_view attr_name : body_attrs(caller)) {
    const Attr& attr = *caller.attrs.find(attr_name);
    Attr::List items;
    for (const Attr& item : attr.items()) {
      FunctionRef named = *item.get_if<FunctionRef>();
      const size_t hash = std::hash<std::string>()(encode_function(*model.find_function(named.name)));
      named.name = renamed[named.name] =
          fmt::format("{}_tfgraft_{:016x}", named.name.substr(0, named.name.find("_tfgraft")), hash);
      items.emplace_back(named);
    }
    caller.attrs.set(attr_name, attr.get_if<Attr::List>() ? Attr(items) : items.front());
  }
}

void finish_functions(Model& model) {
  std::map<std::string, std::string> renamed;
  const std::vector<Region> regions = regions_of(model);
  for (const Region& region : std::views::reverse(regions)) {
    std::optional<WeightPool> pool;
    const auto nodes = region.graph->nodes();
    if (std::ranges::any_of(nodes, [](const Node* node) { return is_enter(*node) || !body_attrs(*node).empty(); }))
      pool.emplace(*region.graph);
    for (Node* node : pool ? nodes : std::vector<Node*>()) {
      const auto site = call_site(model, *node);
      if (!site) continue;
      // Grappler would lower it to Switch and Merge, which XLA then refuses.
      if (region.compiled_by_xla) node->attrs.erase("_lower_using_switch_merge");
      hoist_from_bodies(*region.graph, *node, *site, *pool);
      name_by_content(model, *node, renamed);
    }
    if (pool) pool->take_out_of_loops();
  }
  decltype(model.functions) functions;
  for (auto& [name, function] : model.functions) {
    // Equal bodies are one function again from here on.
    function.exclusive = false;
    functions.try_emplace(renamed.contains(name) ? renamed[name] : name, std::move(function));
  }
  model.functions = std::move(functions);
}

}  // namespace

std::vector<Node*> weights_in(const Graph& graph) {
  std::vector<Node*> nodes = graph.nodes();
  std::erase_if(nodes, [](const Node* node) { return !is_weight(*node); });
  return nodes;
}

void finish_for_writing(Model& model) {
  expand_recurrences(model);
  trim_saver(model);
  if (model.package && model.package->restore_op.empty() && model.package->other_graphs.empty())
    model.package->checkpoint.clear();
  finish_functions(model);
  if (model.package) store_weights(model);
}

}  // namespace tfgraft
