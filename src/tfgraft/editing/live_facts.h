#pragma once

#include "tfgraft/analysis/facts.h"

namespace tfgraft {

/// The facts of a graph that is being edited. An edit forgets what follows from it, and a question infers only what it
/// needs, so a sweep that asks and edits in turn is linear. A graph with TensorFlow 1 loops is inferred whole.
class LiveFacts {
 public:
  /// For a body: the facts of the graph around it, the node there that runs it, and its function.
  struct Caller {
    LiveFacts* facts = nullptr;
    const Node* node = nullptr;
    const Function* function = nullptr;
  };

  LiveFacts(const Model& model, const Graph& graph, Caller caller, bool has_loops)
      : model_(model), graph_(graph), caller_(caller), has_loops_(has_loops) {}

  /// Facts that are current for this node and its ancestors, until the next edit.
  const Facts& up_to(const Node& node);
  /// For a node whose op, attrs or inputs have changed.
  void forget(const Node& node);

 private:
  void start_over();
  void infer_ancestors(const Node& node);

  const Model& model_;
  const Graph& graph_;
  Caller caller_;
  bool has_loops_;
  std::optional<Facts> facts_;
  /// When each node was inferred, by `clock_`; 0 if it has to be.
  NodeMap<uint64_t> inferred_at_;
  uint64_t clock_ = 0;
  /// The caller's time, when the facts of the arguments were taken from it.
  uint64_t caller_inferred_at_ = 0;
};

}  // namespace tfgraft
