#include <algorithm>

#include "tfgraft/analysis/calls.h"
#include "tfgraft/analysis/devices.h"
#include "tfgraft/analysis/effects.h"
#include "tfgraft/ir/traversal.h"
#include "tfgraft/passes/structure.h"

namespace tfgraft {
namespace {

int prune_region(const Model& model, const Region& region) {
  std::vector<Node*> nodes = region.graph->nodes();
  std::vector<Node*> roots;
  // A session runs only what a fetch needs, but a function runs all its effects.
  std::ranges::copy_if(nodes, std::back_inserter(roots), [&](const Node* node) {
    return node->pinned || (region.function && effects_of(model, *node) == Effects::Writes);
  });
  const std::vector<bool> needed = ancestors(*region.graph, std::move(roots));
  std::erase_if(nodes, [&](const Node* node) { return needed[node->id()]; });
  region.graph->erase_all(nodes);
  return static_cast<int>(nodes.size());
}

}  // namespace

int prune(Model& model) {
  int removed = 0;
  for (const Region& region : regions_of(model)) removed += prune_region(model, region);
  const std::set<std::string> reachable = model.reachable_functions();
  std::erase_if(model.functions, [&](const auto& entry) { return !reachable.contains(entry.first); });
  return removed;
}

int clear_devices(Model& model, Refusals& /*refusals*/) {
  int cleared = 0;
  for (const Region& region : regions_of(model)) {
    for (Node* node : region.graph->nodes()) {
      // Colocation goes with the placement it served; references and resources are colocated without being told.
      node->attrs.erase("_class");
      if (node->device.empty() || is_local_cpu(node->device)) continue;
      node->device = Symbol();
      ++cleared;
    }
  }
  return cleared;
}

}  // namespace tfgraft
