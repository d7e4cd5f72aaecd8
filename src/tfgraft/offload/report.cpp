#include "tfgraft/offload/report.h"

#include <absl/container/flat_hash_set.h>

namespace tfgraft {

Report describe_offload(const Offloader& offloader, const std::vector<const Cluster*>& clusters) {
  absl::flat_hash_set<const Node*> offloaded;
  double offloaded_work = 0;
  Report listed = Report::array();
  for (const Cluster* cluster : clusters) {
    for (const Node* member : cluster->members) {
      if (is_computation(*member)) offloaded.insert(member);
    }
    offloaded.insert(cluster->nested.begin(), cluster->nested.end());
    offloaded_work += cluster->work;
    std::vector<std::string_view> names;
    for (const Node* member : cluster->members) names.push_back(member->name());
    listed.push_back({{"name", cluster->name()},
                      {"function", cluster->region.name},
                      {"nodes", names},
                      {"work", cluster->work},
                      {"batch", {{"splittable", cluster->batch.splittable}, {"reason", cluster->batch.reason}}}});
  }
  double total_work = 0;
  size_t total_nodes = 0;
  std::map<std::string_view, Report> left;
  for (const Region& region : offloader.facts().regions()) {
    for (const Node* node : region.graph->nodes()) {
      if (!is_computation(*node)) continue;
      const double work = offloader.facts().of(*region.graph).work(*node);
      total_work += work;
      ++total_nodes;
      if (!offloaded.contains(node))
        left[offloader.reason_for(*node)].push_back(
            {{"name", node->name()}, {"op", node->op().str()}, {"function", region.name}, {"work", work}});
    }
  }
  Report stayed = Report::array();
  for (auto& [reason, nodes] : left) stayed.push_back({{"reason", reason}, {"nodes", std::move(nodes)}});
  Report failures = Report::array();
  for (const ClusterFailure& failure : offloader.failures())
    failures.push_back({{"cluster", failure.cluster}, {"nodes", failure.nodes}, {"reason", failure.reason}});
  return {{"work_share", total_work > 0 ? offloaded_work / total_work : 0},
          {"nodes_offloaded", offloaded.size()},
          {"nodes_total", total_nodes},
          {"clusters", std::move(listed)},
          {"in_tensorflow", std::move(stayed)},
          {"failures", std::move(failures)}};
}

}  // namespace tfgraft
