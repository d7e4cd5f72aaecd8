#pragma once

#include <absl/container/flat_hash_map.h>

#include "tfgraft/analysis/calls.h"
#include "tfgraft/ir/traversal.h"
#include "tfgraft/ops/op.h"

namespace tfgraft {

/// Symbolic shapes and values for one graph.
class Facts {
 public:
  /// Facts that are given and not inferred: a function's arguments, or a hypothesis about an input.
  using Assumptions = absl::flat_hash_map<Value, Fact>;

  Facts(const Model& model, const Graph& graph, Assumptions assumptions = {});

  /// Infers every node, going round loops until nothing changes.
  void infer_all(const std::vector<Node*>& topological);
  void infer_all() { infer_all(topological_order(graph_)); }
  /// Infers one node from what is known of its inputs. Unknown dimensions get new names each time.
  void infer(const Node& node);

  /// Valid until the next inference.
  const Fact& operator[](Value value) const;
  /// What holds of the arguments of a body of an inferred call site.
  Assumptions arguments_of(const Function& body) const;
  /// Whether TensorFlow is sure to refuse the node if it runs it.
  bool is_malformed(const Node& node) const { return nodes_[node].malformed; }

  /// Calls `rule` with the node's site, or returns `otherwise` if the rule finds the node malformed.
  template <class Result, class Rule>
  Result ask(const Node& node, Result otherwise, Rule&& rule) const {
    const Inputs inputs = inputs_of(node);
    auto& outputs = const_cast<NodeFacts&>(nodes_[node]).outputs;
    const Site site{node, inputs, outputs};
    try {
      const bool answerable =
          std::ssize(outputs) == node.num_outputs() && !is_malformed(node) && entry_of(node.op()).applies(site);
      return answerable ? rule(site) : otherwise;
    } catch (const Malformed&) {
      return otherwise;
    }
  }

  /// Runs the op's kernel on constant inputs. No tensor if there is no kernel or it declines.
  Tensor evaluate(Value output) const;
  /// Multiply-adds of one run, counting a free dimension as 1. Zero for ops other than convolutions and products.
  double work(const Node& node) const;

 private:
  using Inputs = absl::InlinedVector<const Fact*, 8>;
  struct NodeFacts {
    absl::InlinedVector<Fact, 1> outputs;
    bool malformed = false;
  };

  Inputs inputs_of(const Node& node) const;
  void apply_rule(const Site& site);
  void infer_merge(const Site& site);
  void infer_call(const Site& site, const CallSite& call);
  std::vector<Fact> run_body(const Function& body, const std::vector<Fact>& arguments);
  bool widen_loops(const std::vector<const Node*>& merges);

  const Model& model_;
  const Graph& graph_;
  Assumptions assumptions_;
  NodeMap<NodeFacts> nodes_;
  /// For each loop Merge, what has held in every iteration so far. Its unknown dimensions have no names.
  absl::flat_hash_map<const Node*, Fact> invariants_;
  absl::flat_hash_map<const Function*, std::vector<Fact>> body_arguments_;
  int loop_depth_ = 0;
};

/// The facts of every region of a model.
class ModelFacts {
 public:
  explicit ModelFacts(const Model& model, Facts::Assumptions assumptions = {});

  const std::vector<Region>& regions() const { return regions_; }
  const Facts& of(const Graph& graph) const { return *facts_.at(&graph); }

 private:
  std::vector<Region> regions_;
  absl::flat_hash_map<const Graph*, std::unique_ptr<Facts>> facts_;
};

}  // namespace tfgraft
