#pragma once

#include <vector>

#include "tfgraft/ir/graph.h"

namespace tfgraft {

/// A topological order that is kept up through edits, so that most new edges are seen to make no cycle in O(1).
///
/// The nodes are in a ring, with labels that rise along it. Comparing two labels compares two places, and an insertion
/// spreads out a few of the labels that follow it (Dietz and Sleator's list labelling).
class NodeOrder {
 public:
  explicit NodeOrder(const Graph& graph);

  /// Places a new node, which nothing uses yet, just after the last of its predecessors.
  void add(const Node& node);
  /// Makes way for an edge, by moving `target` and what follows from it if they come too early. False, with nothing
  /// moved, if that edge would close a cycle.
  bool put_before(const Node& source, const Node& target);

 private:
  struct Link {
    uint64_t label = 0;
    uint32_t previous = 0;
    uint32_t next = 0;
  };
  /// Link 0 is the head of the ring.
  static uint32_t link_of(const Node& node) { return node.id() + 1; }
  /// Labels wrap around, so they count from the head's.
  uint64_t position(uint32_t link) const { return links_[link].label - links_[0].label; }
  void attach(uint32_t link, uint32_t previous, uint64_t label);
  void detach(uint32_t link);
  void insert(uint32_t link, uint32_t previous);

  std::vector<Link> links_;
};

}  // namespace tfgraft
