#include "tfgraft/analysis/signature_graph.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

namespace tfgraft {
namespace {

std::vector<const Node*> nodes_of_ports(const Graph& graph, const std::vector<Port>& ports) {
  std::vector<const Node*> nodes;
  for (const Port& port : ports) {
    for (const std::string& tensor : port.tensors) nodes.push_back(graph.find(split_tensor_name(tensor).first));
  }
  return nodes;
}

}  // namespace

std::vector<Node*> evaluation_order(const Graph& graph, const Signature& signature) {
  const std::vector<const Node*> inputs = nodes_of_ports(graph, signature.inputs);
  absl::flat_hash_set<const Node*> seen(inputs.begin(), inputs.end());
  struct Visit {
    Node* node;
    bool is_ready = false;
  };
  std::vector<Visit> pending;
  for (const Node* output : nodes_of_ports(graph, signature.outputs)) pending.push_back({output->output().node});
  for (const std::string& target : signature.targets) pending.push_back({graph.find(target)});
  std::ranges::reverse(pending);

  std::vector<Node*> order;
  while (!pending.empty()) {
    const auto [node, is_ready] = pending.back();
    pending.pop_back();
    if (is_ready) order.push_back(node);
    if (!seen.insert(node).second) continue;
    pending.push_back({node, true});
    std::vector<Node*> controls(node->controls().begin(), node->controls().end());
    std::ranges::sort(controls, std::greater(), &Node::name);
    for (Node* control : controls) pending.push_back({control});
    for (int slot = node->num_inputs() - 1; slot >= 0; --slot) pending.push_back({node->input(slot).node});
  }
  return order;
}

Graph graph_of_signature(const Model& model, const Signature& signature) {
  const std::vector<const Node*> inputs = nodes_of_ports(model.graph, signature.inputs);
  const absl::flat_hash_set<const Node*> fed(inputs.begin(), inputs.end());
  std::vector<const Node*> pending = nodes_of_ports(model.graph, signature.outputs);
  for (const std::string& target : signature.targets) pending.push_back(model.graph.find(target));

  absl::flat_hash_set<const Node*> reached = fed;
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    if (reached.insert(node).second)
      node->for_each_predecessor([&](const Node& source) { pending.push_back(&source); });
  }
  std::vector<const Node*> nodes(reached.begin(), reached.end());
  std::ranges::sort(nodes, {}, &Node::id);

  Graph graph;
  absl::flat_hash_map<const Node*, Node*> copies;
  for (const Node* node : nodes) {
    copies[node] = &graph.add_like(*node, node->name());
    copies[node]->fed = fed.contains(node);
  }
  for (const Node* node : nodes) {
    if (fed.contains(node)) continue;
    for (const Value input : node->inputs()) graph.add_input(*copies[node], copies[input.node]->output(input.index));
    for (const Node* control : node->controls()) graph.add_control(*copies[control], *copies[node]);
  }
  return graph;
}

}  // namespace tfgraft
