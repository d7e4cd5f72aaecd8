#include "tfgraft/partition/traffic.h"

#include <algorithm>

#include "tfgraft/analysis/effects.h"
#include "tfgraft/partition/placement.h"
#include "tfgraft/partition/updates.h"
#include "tfgraft/rewrite/graph_editor.h"

namespace tfgraft {
namespace {

/// Below this a lookup's time goes to the call and not to its bytes, so finding the distinct ids would not pay.
constexpr double kLargeLookupBytes = 64 * 1024;

/// Marks the nodes whose results may differ from one step to the next, as an initial value does not.
NodeMap<char> varying_nodes(const Model& model, const std::vector<Node*>& order) {
  NodeMap<char> varies(model.graph);
  for (const Node* node : order) {
    if (node->op() == op::RestoreV2) continue;
    const bool is_source = node->fed || effects_of(model, *node) >= Effects::Reads;
    varies[*node] = static_cast<char>(
        is_source || std::ranges::any_of(node->inputs(), [&](Value input) { return varies[*input.node] != 0; }));
  }
  return varies;
}

/// The variable, of either kind, that the node is, reads, writes or helps to update. Null if there is none.
const Node* variable_served_by(const Node& node, const Updates& updates) {
  if (has_trait(node, Trait::Variable)) return &node;
  if (node.num_inputs() > 0 && has_trait(*node.input(0).node, Trait::Variable)) return node.input(0).node;
  return updates.target_of(node);
}

/// The one task that gives the lookup its ids and reads its rows, unless that is the table's own.
std::optional<int> remote_caller(const Node& lookup, const NodeMap<int>& task) {
  const int caller = task[*lookup.input(1).node];
  const bool reads_all =
      std::ranges::all_of(lookup.output().uses(), [&](Use use) { return task[*use.user] == caller; });
  return caller != task[lookup] && reads_all ? std::optional(caller) : std::nullopt;
}

double lookup_bytes(const Node& lookup, const Facts& facts) {
  const double bytes = estimated_bytes(lookup.output(), facts);
  const Node* routing = lookup.input(1).produced_by(op::DynamicPartition);
  if (!routing) return bytes;
  // A shard gets about its share of the table's ids.
  const double share = estimated_bytes(routing->input(0), facts) / routing->num_outputs();
  return bytes * share / estimated_bytes(lookup.input(1), facts);
}

/// With the ids [7, 3, 7], the server looks up [7, 3] and the caller takes rows [0, 1, 0] of the answer.
void look_up_distinct_ids(GraphEditor& editor, Node& lookup, Symbol caller) {
  const NodeBuilder on_caller = editor.at({lookup.name() + '/', caller});
  const Value ids = lookup.input(1);
  const Node& distinct = *on_caller.add(op::Unique, {on_caller.add(op::Reshape, {ids, on_caller.ints({-1})})}).node;
  const Value rows = editor.beside(lookup).add(op::ResourceGather, {lookup.input(0), distinct.output(0)}, lookup.attrs);
  editor.copy_controls(lookup, *rows.node);
  editor.graph().clear_controls(lookup);
  editor.graph().move_dependents(lookup, *rows.node);
  const Value positions = on_caller.add(op::Reshape, {distinct.output(1), on_caller.add(op::Shape, {ids})});
  editor.become(lookup, op::GatherV2, {rows, positions, on_caller.integer(0)});
  lookup.device = caller;
}

}  // namespace

std::vector<WholeTransfer> find_whole_transfers(const Model& model, const ClusterSpec& cluster) {
  const std::vector<Node*> order = topological_order(model.graph);
  if (std::ranges::none_of(order, [](const Node* node) { return has_trait(*node, Trait::Variable); })) return {};
  Facts facts(model, model.graph);
  facts.infer_all(order);
  const Updates updates(order, facts);
  UnionFind tied = tie_variables_to_slots(model.graph, updates);
  // A slot is tied to a table, and has its shape.
  std::set<std::pair<uint32_t, Ints>> tables;
  for (const Node* node : order) {
    if (is_embedding_table(*node, updates)) tables.emplace(tied.find(node->id()), sizes_of_variable(*node));
  }
  const NodeMap<int> task = tasks_of_nodes(model.graph, cluster);
  const NodeMap<char> varies = varying_nodes(model, order);
  std::vector<WholeTransfer> transfers;
  std::set<const Node*> listed;
  for (const Node* user : order) {
    for (const Value value : user->inputs()) {
      if (task[*value.node] == task[*user] || varies[*value.node] == 0 || facts[value].rank() < 1) continue;
      for (const Node* end : {static_cast<const Node*>(value.node), user}) {
        const Node* variable = variable_served_by(*end, updates);
        if (!variable || stored_bytes(*variable) == 0) continue;
        if (facts[value].shape() != variable->attr<Shape>("shape") || !listed.insert(variable).second) continue;
        const bool is_table = tables.contains({tied.find(variable->id()), sizes_of_variable(*variable)});
        transfers.push_back({variable->name(), value.name(), stored_bytes(*variable), is_table});
      }
    }
  }
  std::ranges::stable_sort(transfers, std::greater(), &WholeTransfer::bytes);
  return transfers;
}

int send_distinct_ids(Model& model, const ClusterSpec& cluster, DistinctIds which) {
  std::vector<Node*> lookups = model.graph.nodes();
  std::erase_if(lookups, [](const Node* node) {
    return node->op() != op::ResourceGather || node->integer("batch_dims") != 0 || !accessed_variable(*node) ||
           node->fed;
  });
  if (which == DistinctIds::Never || lookups.empty()) return 0;
  Facts facts(model, model.graph);
  facts.infer_all();
  const NodeMap<int> task = tasks_of_nodes(model.graph, cluster);
  // All are chosen before any is changed, since new nodes have no facts and no task.
  std::vector<std::pair<Node*, int>> chosen;
  for (Node* lookup : lookups) {
    const std::optional<int> caller = remote_caller(*lookup, task);
    if (caller && (which == DistinctIds::Always || lookup_bytes(*lookup, facts) >= kLargeLookupBytes))
      chosen.emplace_back(lookup, *caller);
  }
  GraphEditor editor(model.graph);
  for (const auto& [lookup, caller] : chosen)
    look_up_distinct_ids(editor, *lookup, Symbol(cluster.tasks[caller].device()));
  return static_cast<int>(chosen.size());
}

}  // namespace tfgraft
