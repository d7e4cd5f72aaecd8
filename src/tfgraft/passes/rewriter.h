#pragma once

#include <set>

#include "tfgraft/analysis/anchors.h"
#include "tfgraft/analysis/facts.h"
#include "tfgraft/analysis/frames.h"

namespace tfgraft {

/// What a rule made of a node.
struct Outcome {
  bool changed = false;
  /// Why a node that looked like a match was left alone.
  std::string_view reason;
};

constexpr Outcome kNoMatch{};
constexpr Outcome kChanged{.changed = true};
constexpr Outcome decline(std::string_view reason) { return {.reason = reason}; }

/// Constants from this size on count as weights: they are never duplicated, and a SavedModel keeps them in its
/// checkpoint.
constexpr int64_t kWeightBytes = 4096;

/// Marks a PlaceholderWithDefault that only hides a value from TensorFlow's shape inference.
constexpr std::string_view kVeilAttr = "_tfgraft_veil";

/// Edits one graph on behalf of rules, so that a rule states only its algebra. It keeps interface names, control
/// edges, deadness, loop frames and devices right, infers facts for new nodes, and removes what becomes unused.
/// Nodes that a rule adds are discarded unless it replaces something with them.
class Rewriter {
 public:
  Rewriter(Model& model, Graph& graph, Facts::Assumptions arguments);

  /// Visits each node once, in topological order, and each new node just after the visit that made it.
  /// `visit` returns whether it changed the graph.
  void sweep(const std::function<bool(Node&)>& visit);

  const Model& model() const { return model_; }
  const Facts& facts() const { return facts_; }
  const Anchors& anchors() const { return anchors_; }
  /// Copies, since adding a node may move the facts.
  std::optional<Dims> dims(Value value) const { return facts_[value].dims; }
  int rank(Value value) const { return facts_[value].rank(); }
  Tensor constant(Value value) const { return facts_[value].constant; }
  /// The scalar that fills the value, whatever its shape; else no tensor.
  Tensor uniform(Value value) const;
  bool is_filled_with(Value value, double number) const;

  /// Whether a node or a caller reads the value.
  bool is_needed(Value value) const;
  /// Whether replacing the one node that reads this value would make its producer unused.
  static bool has_one_reader(Value value);
  /// The bytes of constants that would go with the one node that reads this value.
  int64_t bytes_freed_with(Value value) const;

  Value add(std::string_view op, const Values& inputs, Attrs attrs = {});
  /// The op and attrs of `original` on other inputs.
  Value add_like(const Node& original, const Values& inputs);
  Value add_constant(const Tensor& value);
  Value add_ints(const Ints& numbers) { return add_constant(Tensor::vector(DType::I32, numbers)); }

  /// Replaces the outputs of the node being visited. One that is not needed may be left out or null.
  Outcome replace(Node& root, Values replacements);
  Outcome replace(Node& root, Value replacement) { return replace(root, Values{replacement}); }
  /// For an input that has the same value, and waits for the same.
  void set_input(Node& root, int slot, Value same) { graph_.set_input(root, slot, same); }
  /// Points the readers of a forwarding node at its input, and keeps the node for those that wait on it.
  Outcome bypass(Node& root);
  /// Gives the node control edges on exactly these anchors and nodes.
  void set_controls(Node& node, const Anchors::Set& anchors, const std::vector<Node*>& nodes);

  /// Whether a control edge from this node could stand for one on an anchor.
  static bool is_gate(const Node& node);

 private:
  Value adopt(Node& node);
  bool is_new(const Node& node) const { return node.id() >= first_new_; }
  Node& gate_for(Value anchor);
  void wait_for(Node& node, const Anchors::Set& anchors);
  Value carry(const Node& root, Value replacement, bool stands_for_node);
  void erase_if_unused(Node& node);

  Model& model_;
  Graph& graph_;
  std::vector<Node*> order_;
  Frames frames_;
  Facts facts_;
  Anchors anchors_;
  std::set<std::pair<std::string_view, int>> fetched_;

  Node* root_ = nullptr;
  uint32_t first_new_ = 0;
  std::vector<Node*> added_;
  std::vector<Node*> doomed_;
  std::vector<Tensor> released_;
};

}  // namespace tfgraft
