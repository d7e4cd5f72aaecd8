#include "tfgraft/offload/selection.h"

#include <algorithm>

#include "tfgraft/passes/structure.h"

namespace tfgraft {

Selection select_all(const std::vector<const CompiledCluster*>& clusters) {
  Selection selection;
  for (const CompiledCluster* compiled : clusters)
    selection.push_back({compiled, compiled->backend->default_schedule(compiled->job.cluster)});
  return selection;
}

std::vector<Selection> group_equal_clusters(const Selection& selection) {
  std::map<std::filesystem::path, Selection> by_folder;
  for (const Choice& choice : selection) by_folder[choice.compiled->job.folder].push_back(choice);
  std::vector<Selection> groups;
  for (auto& [folder, group] : by_folder) groups.push_back(std::move(group));
  std::ranges::stable_sort(groups, std::greater(), [](const Selection& group) { return group.front().cluster().work; });
  return groups;
}

Model build_model(const Model& model, Selection selection) {
  // Equal selections give equal bytes, in whatever order they were made. Clusters that hold loops go first, before
  // another backend prunes the functions that only they call.
  std::ranges::sort(selection, {}, [](const Choice& choice) {
    return std::tuple(!choice.compiled->backend->takes_control_flow(), std::string_view(choice.cluster().region.name),
                      choice.cluster().members.front()->id());
  });
  Model copy = model.clone();
  std::vector<const Cluster*> sources;
  for (const Choice& choice : selection) sources.push_back(&choice.cluster());
  const auto nodes = replace_clusters(model, copy, sources);
  std::map<Graph*, GraphEditor> editors;
  std::vector<Installation> installations;
  for (size_t i = 0; i < selection.size(); ++i) {
    const CompiledCluster& compiled = *selection[i].compiled;
    const auto [graph, node] = nodes[i];
    GraphEditor& editor = editors.try_emplace(graph, *graph).first->second;
    installations.push_back({&editor, node, &compiled.job, &selection[i].artifact(), selection[i].schedule});
    if (i + 1 < selection.size() && selection[i + 1].compiled->backend == compiled.backend) continue;
    compiled.backend->install(copy, installations);
    installations.clear();
    // A backend may have pruned what the editors know of.
    editors.clear();
  }
  trim_calls(copy);
  prune(copy);
  return copy;
}

Model build_cluster_model(const Backend& backend, const Job& job, const Artifact& artifact, Schedule schedule) {
  Model model = job.portable.model.clone();
  Graph& graph = model.graph;
  Signature& signature = model.signatures.front();
  // The weights are stored, and no longer fed.
  signature.inputs.resize(job.cluster.inputs.size());
  DTypes types;
  for (const Port& port : signature.outputs) types.push_back(port.dtype);
  Node& node = graph.add("cluster", Symbol(), types);
  for (const Port& port : signature.inputs) graph.add_input(node, graph.find_value(port.tensors.front()));
  for (const Value output : node.outputs())
    graph.set_input(*graph.find(signature.outputs[output.index].key), 0, output);
  model.pin_interface();
  GraphEditor editor(graph);
  backend.install(model, {{&editor, &node, &job, &artifact, schedule}});
  prune(model);
  return model;
}

}  // namespace tfgraft
