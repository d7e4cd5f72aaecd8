#include "tfgraft/partition/families.h"

#include <algorithm>
#include <queue>

#include "tfgraft/partition/placement.h"

namespace tfgraft {
namespace {

/// Packs as placement will: the largest first, each on the emptiest server.
bool fits_on_servers(const std::vector<Family>& families, const std::vector<bool>& is_sharded,
                     const ShardingOptions& options) {
  std::vector<int64_t> pieces;
  for (size_t i = 0; i < families.size(); ++i) {
    const int count = is_sharded[i] ? options.servers : 1;
    pieces.insert(pieces.end(), count, families[i].bytes / count);
  }
  std::ranges::sort(pieces, std::greater());
  std::priority_queue loads(std::greater<>(), std::vector<int64_t>(options.servers));
  for (const int64_t piece : pieces) {
    const int64_t load = loads.top() + piece;
    if (load > options.limit) return false;
    loads.pop();
    loads.push(load);
  }
  return true;
}

}  // namespace

std::vector<Family> find_families(const Graph& graph, const std::vector<Node*>& order, const Updates& updates) {
  UnionFind tied = tie_variables_to_slots(graph, updates);
  std::map<uint32_t, Family> by_id;
  for (Node* node : order) {
    if (node->op() != op::VarHandleOp || stored_bytes(*node) == 0 || sizes_of_variable(*node).empty()) continue;
    Family& family = by_id[tied.find(node->id())];
    family.variables.push_back(node);
    family.bytes += stored_bytes(*node);
    if (family.has_table || !is_embedding_table(*node, updates)) continue;
    family.has_table = true;
    std::swap(family.variables.front(), family.variables.back());
  }
  for (Node* node : order) {
    const auto family = by_id.find(tied.find(node->id()));
    if (family != by_id.end() && node->op() != op::VarHandleOp) family->second.nodes.push_back(node);
  }
  std::vector<Family> families;
  for (auto& [id, family] : by_id) families.push_back(std::move(family));
  std::ranges::stable_sort(families, std::greater(), &Family::bytes);
  return families;
}

std::vector<bool> choose_families(const std::vector<Family>& families, const ShardingOptions& options) {
  std::vector<bool> too_large;
  int64_t total = 0;
  for (const Family& family : families) {
    too_large.push_back(family.bytes > options.limit);
    total += family.bytes;
  }
  if (!options.only_on_servers || total / options.servers > options.limit) return too_large;
  std::vector<bool> chosen = too_large;
  for (size_t next = 0; !fits_on_servers(families, chosen, options); ++next) {
    while (next < families.size() && (chosen[next] || !families[next].has_table)) ++next;
    if (next == families.size()) return too_large;
    chosen[next] = true;
  }
  return chosen;
}

}  // namespace tfgraft
