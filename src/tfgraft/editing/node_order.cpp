#include "tfgraft/editing/node_order.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "tfgraft/ir/traversal.h"

namespace tfgraft {

NodeOrder::NodeOrder(const Graph& graph) : links_(graph.id_limit() + 1) {
  const uint64_t step = UINT64_MAX / (graph.size() + 1);
  uint32_t last = 0;
  for (const Node* node : topological_order(graph)) {
    attach(link_of(*node), last, links_[last].label + step);
    last = link_of(*node);
  }
}

void NodeOrder::attach(uint32_t link, uint32_t previous, uint64_t label) {
  const uint32_t next = links_[previous].next;
  links_[link] = {label, previous, next};
  links_[previous].next = link;
  links_[next].previous = link;
}

void NodeOrder::detach(uint32_t link) {
  links_[links_[link].previous].next = links_[link].next;
  links_[links_[link].next].previous = links_[link].previous;
}

void NodeOrder::insert(uint32_t link, uint32_t previous) {
  const uint64_t start = links_[previous].label;
  uint32_t end = links_[previous].next;
  const auto room = [&] { return end == previous ? UINT64_MAX : links_[end].label - start; };
  uint64_t gaps = 1;
  for (; room() <= gaps * gaps; ++gaps) end = links_[end].next;
  const uint64_t step = room() / gaps;
  uint64_t label = start;
  for (uint32_t each = links_[previous].next; each != end; each = links_[each].next) links_[each].label = label += step;
  attach(link, previous, start + (step / 2));
}

void NodeOrder::add(const Node& node) {
  links_.resize(std::max<size_t>(links_.size(), link_of(node) + 1));
  uint32_t last = 0;
  node.for_each_predecessor([&](const Node& source) {
    if (position(link_of(source)) > position(last)) last = link_of(source);
  });
  insert(link_of(node), last);
}

bool NodeOrder::put_before(const Node& source, const Node& target) {
  const uint64_t limit = position(link_of(source));
  if (position(link_of(target)) > limit) return true;
  std::vector<const Node*> early{&target};
  absl::flat_hash_set<const Node*> seen{&target};
  for (size_t next = 0; next < early.size() && !seen.contains(&source); ++next) {
    const Node& node = *early[next];
    node.for_each_successor([&](const Node& user) {
      if (position(link_of(user)) <= limit && !is_back_edge(node, user) && seen.insert(&user).second)
        early.push_back(&user);
    });
  }
  if (seen.contains(&source)) return false;
  std::ranges::sort(early, {}, [&](const Node* node) { return position(link_of(*node)); });
  uint32_t previous = link_of(source);
  for (const Node* node : early) {
    detach(link_of(*node));
    insert(link_of(*node), previous);
    previous = link_of(*node);
  }
  return true;
}

}  // namespace tfgraft
