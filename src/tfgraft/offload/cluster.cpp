#include "tfgraft/offload/cluster.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <charconv>

#include "tfgraft/analysis/weights.h"
#include "tfgraft/check/made_up_examples.h"
#include "tfgraft/export/finish.h"
#include "tfgraft/rewrite/graph_editor.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

constexpr std::string_view kPortablePrefix = "tfgraft_node_";

/// Whether nothing is lost by no longer waiting for a constant: it comes straight from outside all branches.
bool arrives_freely(Value constant) {
  while (constant.produced_by(op::Enter) && constant.node->flag("is_constant") && constant.node->controls().empty())
    constant = constant.node->input(0);
  return constant.node->op().is_any({op::Const, op::Arg}) && constant.node->controls().empty();
}

/// Swaps a cluster's members, in a copy of their graph, for one node that has no op yet.
class ClusterReplacer {
 public:
  ClusterReplacer(const Cluster& cluster, Graph& graph) : graph_(graph), editor_(graph) {
    for (const Node* member : cluster.members) members_.push_back(graph.find(member->name()));
    inside_.insert(members_.begin(), members_.end());
    DTypes types;
    for (const Value output : cluster.outputs) {
      outputs_.push_back(copy_of(output));
      types.push_back(output.dtype());
    }
    node_ = &graph.add(cluster.name() + "/cluster", Symbol(), types);
    node_->device = members_.front()->device;
    for (const Value input : cluster.inputs) graph.add_input(*node_, copy_of(input));
    for (const Node* member : members_) take_controls(*member);
    for (const Value constant : cluster.copied_constants) wait_as_for(copy_of(constant));
  }

  /// Call only once every cluster has its node, since one cluster may read from another.
  void redirect() {
    for (int i = 0; i < std::ssize(outputs_); ++i) graph_.replace_uses(outputs_[i], node_->output(i));
    for (Node* member : members_) graph_.move_dependents(*member, *node_);
  }

  std::pair<Graph*, Node*> erase_members() {
    graph_.erase_all(members_);
    for (int i = 0; i < std::ssize(outputs_); ++i) {
      if (outputs_[i].node->pinned)
        editor_.add(outputs_[i].node->name(), op::Identity, {node_->output(i)}).pinned = true;
    }
    return {&graph_, node_};
  }

 private:
  Value copy_of(Value value) const { return graph_.find(value.node->name())->output(value.index); }

  void take_controls(const Node& from) {
    for (Node* control : from.controls()) {
      if (!inside_.contains(control)) graph_.add_control(*control, *node_);
    }
  }

  /// A node that runs just when this port of a Switch is taken, and does not read the Switch's data.
  Node& gate_for(Value port) {
    const Value predicate = port.node->input(1);
    Node*& gate = gates_[{predicate, port.index}];
    if (!gate) {
      const Node& branch = editor_.add(port.node->name() + "/branch", op::Switch, {predicate, predicate});
      gate = &editor_.add(branch.name() + "/taken", op::Identity, {branch.output(port.index)});
    }
    return *gate;
  }

  /// The cluster has its own copy of the constant, but must still run only when the constant would have arrived.
  /// Waiting for the branch, and not for the weight that enters it, lets the weight go.
  void wait_as_for(Value constant) {
    // A weight under another shape arrives when the weight and the new sizes do.
    for (; may_only_rewrap(*constant.node); constant = constant.node->input(0)) {
      take_controls(*constant.node);
      for (const Value setting : constant.node->inputs().subspan(1)) wait_as_for(setting);
    }
    while (constant.produced_by(op::Switch) && constant.node->input(1).node->op() != op::LoopCond) {
      graph_.add_control(gate_for(constant), *node_);
      take_controls(*constant.node);
      constant = constant.node->input(0);
    }
    if (constant.node->op() == op::Const) {
      take_controls(*constant.node);
    } else if (!arrives_freely(constant)) {
      editor_.wait_for(constant, *node_, constant.node->name() + "/ready");
    }
  }

  Graph& graph_;
  GraphEditor editor_;
  Node* node_;
  absl::flat_hash_set<const Node*> inside_;
  absl::flat_hash_map<std::pair<Value, int>, Node*> gates_;
  std::vector<Node*> members_;
  Values outputs_;
};

std::set<std::string> functions_run_by(const Cluster& cluster, const Model& model) {
  std::vector<const Node*> callers = cluster.nested;
  callers.insert(callers.end(), cluster.members.begin(), cluster.members.end());
  std::set<std::string> names;
  for (const Node* caller : callers) std::ranges::copy(model.callees(*caller), std::inserter(names, names.end()));
  return names;
}

}  // namespace

Cluster extract_cluster(const Model& model, const Region& region, const ModelFacts& facts_of,
                        std::vector<Node*> members) {
  const Facts& facts = facts_of.of(*region.graph);
  Cluster cluster{.region = region, .members = std::move(members)};

  Graph& body = cluster.source.body;
  absl::flat_hash_map<const Node*, Node*> copies;
  for (const Node* member : cluster.members) copies[member] = &body.add_like(*member, member->name());
  absl::flat_hash_map<Value, Value> outside;
  const auto bring_in = [&](Value value) {
    if (const Tensor constant = facts[value].constant) {
      cluster.copied_constants.push_back(value);
      return GraphEditor(body).add_constant(value.node->name(), constant).output();
    }
    cluster.inputs.push_back(value);
    Fact& fact = cluster.input_facts.emplace_back(Fact{facts[value].dims});
    for (const Use use : value.uses()) {
      const int rank = copies.contains(use.user) ? entry_of(use.user->op()).operand_rank : -1;
      if (!fact.dims && rank >= 0 && use.slot < 2) fact.dims = Dims(rank);
    }
    cluster.input_shapes.push_back(cluster.input_facts.back().shape());
    return cluster.source.add_argument(fmt::format("tfgraft_input_{}", cluster.inputs.size() - 1), value.dtype())
        .output();
  };
  for (const Node* member : cluster.members) {
    Node& copy = *copies[member];
    cluster.work += facts.work(*member);
    for (const auto [graph, inner] : nodes_inside(model, *member)) {
      if (is_computation(*inner)) cluster.nested.push_back(inner);
      cluster.work += facts_of.of(*graph).work(*inner);
    }
    for (const Value input : member->inputs()) {
      if (!copies.contains(input.node) && !outside.contains(input)) outside[input] = bring_in(input);
      body.add_input(copy, copies.contains(input.node) ? copies[input.node]->output(input.index) : outside[input]);
    }
    for (const Node* control : member->controls()) {
      if (copies.contains(control)) body.add_control(*copies[control], copy);
    }
    // What waited for an assertion must do so again once the cluster is restored.
    const bool is_awaited =
        std::ranges::any_of(member->dependents(), [&](const Node* each) { return !copies.contains(each); });
    if (is_awaited && std::ranges::all_of(member->outputs(), [](Value output) { return output.uses().empty(); }))
      body.add_control(copy, *cluster.source.effects);
    for (const Value output : member->outputs()) {
      if (!member->pinned && std::ranges::all_of(output.uses(), [&](Use use) { return copies.contains(use.user); }))
        continue;
      cluster.source.add_result(fmt::format("tfgraft_output_{}", cluster.outputs.size()), copy.output(output.index));
      cluster.outputs.push_back(output);
      cluster.output_shapes.push_back(facts[output].shape());
    }
  }
  cluster.batch = judge_function(model, cluster.source, cluster.input_facts);
  return cluster;
}

void take_in_bodies(Cluster& cluster, const Model& model, const ModelFacts& facts_of) {
  Model own;
  for (const std::string& name : functions_run_by(cluster, model)) {
    const Function& original = *model.find_function(name);
    Graph& copy = own.functions.emplace(name, original.clone()).first->second.body;
    for (const Node* node : original.body.nodes()) {
      const Tensor weight = may_only_rewrap(*node) ? facts_of.of(original.body)[node->output()].constant : Tensor();
      if (weight) GraphEditor(copy).become_constant(*copy.find(node->name()), weight);
    }
  }
  if (own.functions.empty()) return;
  hoist_weights(own, cluster.source.body);
  cluster.bodies = std::move(own.functions);
}

Model as_model(const Function& function, const std::vector<Shape>& argument_shapes, int producer) {
  Model model{.signatures = {{.name = "cluster"}}, .producer = producer};
  const std::vector<Node*> copies = model.graph.import(function.body);
  for (const Node* effect : function.effects->controls())
    model.graph.add_control(*copies[effect->id()], *copies[function.results.front()->id()]);
  model.graph.erase(*copies[function.effects->id()]);
  GraphEditor editor(model.graph);
  const auto port = [](const Node& node) { return Port{node.name(), {node.output().name()}, node.output().dtype()}; };
  for (size_t i = 0; i < function.arguments.size(); ++i) {
    Node& node = *copies[function.arguments[i]->id()];
    editor.become_placeholder(node, node.output().dtype(), argument_shapes[i]);
    model.signatures[0].inputs.push_back(port(node));
  }
  for (const Node* result : function.results) {
    Node& node = *copies[result->id()];
    model.graph.rename(node, result->text("name"));
    editor.become(node, op::Identity, {node.input(0)});
    model.signatures[0].outputs.push_back(port(node));
  }
  model.pin_interface();
  return model;
}

PortableCluster make_portable(const Cluster& cluster, const Model& model) {
  PortableCluster portable{as_model(cluster.source, cluster.input_shapes, model.producer)};
  for (const std::string& name : functions_run_by(cluster, model)) {
    const auto own = cluster.bodies.find(name);
    portable.model.functions.emplace(name,
                                     (own == cluster.bodies.end() ? *model.find_function(name) : own->second).clone());
  }
  Graph& graph = portable.model.graph;
  // The members were copied first, so a member's number is its position.
  for (int count = 0; Node * node : graph.nodes()) {
    node->device = Symbol();
    node->attrs.erase("_class");
    if (!node->pinned) graph.rename(*node, fmt::format("{}{}_", kPortablePrefix, count++));
  }
  // Gradient stops matter only to gradients, and would hide patterns from a compiler.
  for (Node* node : graph.nodes()) {
    if (!stops_gradient(node->op()) || !node->controls().empty() || !node->dependents().empty()) continue;
    graph.replace_uses(node->output(), node->input(0));
    graph.erase(*node);
  }
  for (Node* node : weights_in(graph)) {
    const Tensor& weight = portable.weights.emplace_back(node->attr<Tensor>("value"));
    GraphEditor(graph).become_placeholder(*node, weight.dtype(), {weight.dims()});
    portable.model.signatures[0].inputs.push_back({node->name(), {node->output().name()}, weight.dtype()});
  }
  return portable;
}

std::optional<std::vector<Tensor>> made_up_inputs(const Cluster& cluster) {
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < cluster.inputs.size(); ++i) {
    if (!inputs.emplace_back(made_up_tensor(cluster.source.arguments[i]->output(), cluster.input_shapes[i], i)))
      return std::nullopt;
  }
  return inputs;
}

std::vector<Node*> members_named_in(const Cluster& cluster, std::string_view text) {
  std::vector<Node*> named;
  for (size_t at = text.find(kPortablePrefix); at != std::string_view::npos; at = text.find(kPortablePrefix, at + 1)) {
    size_t position = cluster.members.size();
    std::from_chars(text.data() + at + kPortablePrefix.size(), text.data() + text.size(), position);
    if (position < cluster.members.size()) named.push_back(cluster.members[position]);
  }
  return named;
}

std::vector<std::pair<Graph*, Node*>> replace_clusters(const Model& original, Model& copy,
                                                       const std::vector<const Cluster*>& clusters) {
  absl::flat_hash_map<const Graph*, Graph*> counterpart{{&original.graph, &copy.graph}};
  for (const auto& [name, function] : original.functions) counterpart[&function.body] = &copy.find_function(name)->body;
  std::vector<ClusterReplacer> replacers;
  replacers.reserve(clusters.size());
  for (const Cluster* cluster : clusters) replacers.emplace_back(*cluster, *counterpart[cluster->region.graph]);
  for (ClusterReplacer& replacer : replacers) replacer.redirect();
  std::vector<std::pair<Graph*, Node*>> nodes;
  nodes.reserve(clusters.size());
  for (ClusterReplacer& replacer : replacers) nodes.push_back(replacer.erase_members());
  return nodes;
}

}  // namespace tfgraft
