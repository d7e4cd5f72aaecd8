#include "tfgraft/precision/layers/entry_points.h"

#include <algorithm>

#include "tfgraft/check/probe.h"

namespace tfgraft {

std::map<const Cluster*, EntryPoints> entry_points_by_cluster(const Model& model, const Selection& clusters) {
  std::map<const Graph*, const Node*> outermost_callers;
  for (const Node* node : model.graph.nodes()) {
    for (const NestedNode& inner : nodes_inside(model, *node)) outermost_callers[inner.graph] = node;
  }
  std::map<const Cluster*, EntryPoints> all;
  for (const Signature& signature : model.signatures) {
    EntryPoints names{signature.name};
    for (const Twin& twin : model.package ? model.package->twins : std::vector<Twin>()) {
      if (twin.other == signature.name) names.insert(twin.signature.name);
    }
    const std::vector<bool> is_run = nodes_run_by(model, signature);
    for (const Choice& choice : clusters) {
      const Cluster& cluster = choice.cluster();
      const Node* node = cluster.region.function ? outermost_callers.at(cluster.region.graph) : cluster.members.back();
      EntryPoints& own = all[&cluster];
      if (is_run[node->id()]) own.insert(names.begin(), names.end());
    }
  }
  return all;
}

EntryPoints entry_points_of(const std::vector<Example>& examples, bool only_samples) {
  EntryPoints names;
  for (const Example& example : examples) {
    if (!only_samples || !example.source.empty()) names.insert(example.signature);
  }
  return names;
}

bool have_one_in_common(const EntryPoints& some, const EntryPoints& others) {
  return std::ranges::any_of(some, [&](const std::string& name) { return others.contains(name); });
}

}  // namespace tfgraft
