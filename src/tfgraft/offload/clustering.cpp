#include "tfgraft/offload/clustering.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <array>
#include <map>

#include "tfgraft/analysis/deadness.h"
#include "tfgraft/analysis/demand.h"

namespace tfgraft {
namespace {

using Vertex = uint32_t;

/// The graph without back edges, and with a vertex for each loop that all its Exits follow and all its Enters precede:
/// any Exit may depend on any Enter through a later iteration.
class Contraction {
 public:
  Contraction(const Graph& graph, const Frames& frames, std::vector<int> kinds)
      : kinds_(std::move(kinds)),
        successors_(graph.id_limit() + frames.count()),
        groups_(successors_.size()),
        seen_(successors_.size()) {
    kinds_.resize(successors_.size(), kUnclaimed);
    for (const Node* node : graph.nodes()) {
      node->for_each_successor([&](const Node& user) {
        if (!is_back_edge(*node, user)) successors_[node->id()].push_back(user.id());
      });
      for (const Value input : node->inputs()) {
        if (kinds_[node->id()] != kUnclaimed && kinds_[node->id()] == kinds_[input.node->id()])
          candidates_.emplace_back(input.node->id(), node->id());
      }
      for (const Node* control : node->controls()) {
        const bool only_orders = control->num_outputs() == 0 || !is_computation(*node);
        if (only_orders && kinds_[node->id()] != kUnclaimed && kinds_[node->id()] == kinds_[control->id()])
          candidates_.emplace_back(control->id(), node->id());
      }
      if (is_enter(*node)) successors_[node->id()].push_back(graph.id_limit() + frames.of(*node));
      if (is_exit(*node)) successors_[graph.id_limit() + frames.of(*node->input(0).node)].push_back(node->id());
    }
  }

  /// A path that leaves a cluster's kind gains a stage, so it cannot come back to the stage it left. Merging within
  /// stages therefore needs no search, and does nearly all the work. With claimed A and B and an unclaimed x, in A -> x
  /// -> B
  /// and A -> B, A is at stage 0 and B at stage 1. They stay apart, since one node for both would make a cycle through
  /// x.
  void merge_within_stages() {
    std::vector<int> waiting(successors_.size());
    for (const auto& successors : successors_) {
      for (const Vertex next : successors) ++waiting[next];
    }
    std::vector<int> stage(successors_.size());
    std::vector<Vertex> ready;
    for (Vertex vertex = 0; vertex < waiting.size(); ++vertex) {
      if (waiting[vertex] == 0) ready.push_back(vertex);
    }
    while (!ready.empty()) {
      const Vertex vertex = ready.back();
      ready.pop_back();
      for (const Vertex next : successors_[vertex]) {
        const bool leaves = kinds_[vertex] != kUnclaimed && kinds_[vertex] != kinds_[next];
        stage[next] = std::max(stage[next], stage[vertex] + (leaves ? 1 : 0));
        if (--waiting[next] == 0) ready.push_back(next);
      }
    }
    for (const auto& [from, to] : candidates_) {
      if (stage[from] == stage[to] && waiting[to] == 0) merge(from, to);
    }
  }

  /// Merges what stages kept apart for no reason, by searching for a path between the two. The searches share a budget
  /// that is linear in the size of the graph.
  void merge_by_search() {
    constexpr int64_t kStepsPerVertex = 256;
    budget_ = kStepsPerVertex * (std::ssize(successors_) + 4096);
    for (bool merged = true; merged && budget_ > 0;) {
      merged = false;
      absl::flat_hash_set<std::pair<Vertex, Vertex>> tried;
      for (const auto& [producer, user] : candidates_) {
        const Vertex from = groups_.find(producer);
        const Vertex to = groups_.find(user);
        if (from == to || !tried.emplace(from, to).second || may_reach_indirectly(from, to)) continue;
        merge(from, to);
        merged = true;
      }
    }
  }

  /// Merges two groups that no edge need join, unless that would make a cycle. Returns whether they are one now.
  bool try_to_merge(const Node& one, const Node& other) {
    const Vertex a = group_of(one);
    const Vertex b = group_of(other);
    if (kinds_[one.id()] != kinds_[other.id()] || may_reach_indirectly(a, b) || may_reach_indirectly(b, a))
      return false;
    merge(a, b);
    return true;
  }

  Vertex group_of(const Node& node) { return groups_.find(node.id()); }

 private:
  void merge(Vertex a, Vertex b) {
    a = groups_.find(a);
    b = groups_.find(b);
    if (a == b) return;
    if (successors_[a].size() < successors_[b].size()) std::swap(a, b);
    std::vector<Vertex> joined = std::move(successors_[a]);
    joined.insert(joined.end(), successors_[b].begin(), successors_[b].end());
    successors_[a] = successors_[b] = {};
    successors_[groups_.unite(a, b)] = std::move(joined);
  }

  bool may_reach_indirectly(Vertex from, Vertex to) {
    ++search_;
    for (std::vector<Vertex> pending{from}; !pending.empty();) {
      const Vertex vertex = pending.back();
      pending.pop_back();
      budget_ -= std::ssize(successors_[vertex]);
      if (budget_ < 0) return true;
      std::erase_if(successors_[vertex], [&](Vertex next) { return groups_.find(next) == vertex; });
      for (const Vertex successor : successors_[vertex]) {
        const Vertex next = groups_.find(successor);
        if (next == to && vertex != from) return true;
        if (next == to || seen_[next] == search_) continue;
        seen_[next] = search_;
        pending.push_back(next);
      }
    }
    return false;
  }

  std::vector<int> kinds_;
  std::vector<std::vector<Vertex>> successors_;
  std::vector<std::pair<Vertex, Vertex>> candidates_;
  UnionFind groups_;
  std::vector<uint32_t> seen_;
  uint32_t search_ = 0;
  int64_t budget_ = 0;
};

std::vector<std::vector<Node*>> groups_of(Contraction& contraction, const std::vector<Node*>& order,
                                          const Colours& colours) {
  std::vector<std::vector<Node*>> clusters;
  absl::flat_hash_map<Vertex, size_t> positions;
  for (Node* node : order) {
    if (colours[*node] == kUnclaimed) continue;
    const auto [position, is_new] = positions.try_emplace(contraction.group_of(*node), clusters.size());
    if (is_new) clusters.emplace_back();
    clusters[position->second].push_back(node);
  }
  return clusters;
}

}  // namespace

bool gives_values(const std::vector<Node*>& members) {
  const absl::flat_hash_set<const Node*> inside(members.begin(), members.end());
  return std::ranges::any_of(members, [&](const Node* member) {
    return std::ranges::any_of(member->outputs(), [&](Value output) {
      return member->pinned || std::ranges::any_of(output.uses(), [&](Use use) { return !inside.contains(use.user); });
    });
  });
}

std::vector<std::vector<Node*>> find_clusters(const Model& model, const Region& region, const Colours& colours) {
  const Graph& graph = *region.graph;
  const std::vector<Node*> order = topological_order(graph);
  const Frames frames(graph, order);
  const NodeMap<int> liveness = liveness_classes(graph, order, frames);
  const NodeMap<int> demand = region.function ? NodeMap<int>() : Demand(model, order).classes();
  std::map<std::array<int, 4>, int> kind_ids;
  std::vector<int> kinds(graph.id_limit(), kUnclaimed);
  for (const Node* node : order) {
    if (colours[*node] == kUnclaimed) continue;
    const std::array kind{colours[*node], frames.of(*node), liveness[*node], demand[*node]};
    kinds[node->id()] = kind_ids.try_emplace(kind, kind_ids.size() + 1).first->second;
  }

  Contraction contraction(graph, frames, std::move(kinds));
  contraction.merge_within_stages();
  contraction.merge_by_search();
  std::vector<std::vector<Node*>> clusters = groups_of(contraction, order, colours);
  // An assertion about the inputs shares no edge with what they are used for, and cannot be a cluster alone.
  const auto checks = std::ranges::stable_partition(clusters, gives_values);
  for (const std::vector<Node*>& check : checks) {
    for (auto other = clusters.begin(); other != checks.begin(); ++other) {
      if (contraction.try_to_merge(*check.front(), *other->front())) break;
    }
  }
  return checks.empty() ? clusters : groups_of(contraction, order, colours);
}

std::vector<std::vector<Node*>> cut_by_outputs(const std::vector<Node*>& members, size_t most_outputs) {
  const absl::flat_hash_set<const Node*> inside(members.begin(), members.end());
  std::vector<std::vector<Node*>> runs(1);
  size_t outputs = 0;
  for (Node* member : members) {
    if (outputs >= most_outputs) {
      runs.emplace_back();
      outputs = 0;
    }
    runs.back().push_back(member);
    bool leaves = member->pinned;
    member->for_each_successor([&](const Node& user) { leaves |= !inside.contains(&user); });
    if (leaves) ++outputs;
  }
  return runs;
}

}  // namespace tfgraft
