#include "tfgraft/analysis/type_graph.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <tuple>

#include "tfgraft/ops/signature.h"

namespace tfgraft {

TypeGraph::TypeGraph(const Graph& graph) : ports_(graph) {
  const std::vector<Node*> nodes = graph.nodes();
  for (Node* node : nodes) add_vertices(*node);
  absl::flat_hash_set<std::pair<int, int>> edges;
  for (Node* node : nodes) {
    for (int slot = 0; slot < node->num_inputs(); ++slot) {
      const int from = of(node->input(slot));
      const int to = of(Use{node, slot});
      if (!edges.emplace(from, to).second) continue;
      vertices_[from].fan_out.push_back(to);
      vertices_[to].fan_in.push_back(from);
    }
  }
}

void TypeGraph::add_vertices(Node& node) {
  absl::flat_hash_map<std::tuple<std::string_view, int, DType>, int> own;
  const auto vertex = [&](std::string_view attr, int item, DType dtype) {
    const auto [entry, added] = own.try_emplace({attr, item, base_type(dtype)}, size());
    if (added) vertices_.push_back({&node, attr, item, base_type(dtype)});
    return entry->second;
  };
  Ports& ports = ports_[node];
  const OpSignature* signature = find_signature(node.op());
  if (!signature) {
    for (const Value input : node.inputs()) ports.inputs.push_back(vertex("", -1, input.dtype()));
    for (const Value output : node.outputs()) ports.outputs.push_back(vertex("", -1, output.dtype()));
    return;
  }
  const auto add = [&](const std::vector<Argument>& arguments, const DTypes& types, std::vector<int>& vertices) {
    for (const Argument& argument : arguments) {
      const bool listed = !argument.type_list_attr.empty();
      for (int item = 0, count = argument.count(node); item < count; ++item) {
        vertices.push_back(
            vertex(listed ? argument.type_list_attr : argument.type_attr, listed ? item : -1, types[vertices.size()]));
      }
    }
  };
  add(signature->inputs, signature->input_types(node), ports.inputs);
  add(signature->outputs, signature->output_types(node), ports.outputs);
}

}  // namespace tfgraft
