#pragma once

#include <vector>

#include "tfgraft/ir/traversal.h"

namespace tfgraft {

/// One TensorFlow 1 loop.
struct Frame {
  int parent = 0;
  /// Any Enter of the loop, for its attrs.
  Node* enter = nullptr;
  /// A Merge that runs in every iteration. A node with no inputs joins the loop by waiting for it.
  Node* pivot = nullptr;
};

/// The loop in which each node's outputs live. Frame 0 is outside all loops.
class Frames {
 public:
  Frames(const Graph& graph, const std::vector<Node*>& topological);

  int of(const Node& node) const { return frame_of_[node]; }
  const Frame& operator[](int frame) const { return frames_[frame]; }
  int count() const { return static_cast<int>(frames_.size()); }
  void place(const Node& node, int frame) {
    if (count() > 1) frame_of_[node] = frame;
  }

 private:
  void choose_pivot(Node& condition);

  std::vector<Frame> frames_{1};
  NodeMap<int> frame_of_;
};

bool is_loop_merge(const Node& node);

}  // namespace tfgraft
