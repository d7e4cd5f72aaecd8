#include "tfgraft/precision/graph/narrower.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "tfgraft/ops/signature.h"
#include "tfgraft/passes/names.h"
#include "tfgraft/passes/passes.h"
#include "tfgraft/passes/widen_layers.h"
#include "tfgraft/rewrite/graph_editor.h"

namespace tfgraft {
namespace {

/// Carries a painting of one graph out on a copy of it.
class Repainter {
 public:
  Repainter(const Graph& original, const Painting& painting, const Facts& facts, Graph& copy, DType to)
      : painting_(painting),
        facts_(facts),
        graph_(copy),
        editor_(copy),
        to_(to),
        originals_(original.nodes()),
        copies_(original) {
    for (const Node* node : originals_) copies_[*node] = copy.find(node->name());
    has_frames_ = std::ranges::any_of(originals_, [](const Node* node) { return is_enter(*node); });
  }

  void run() {
    const TypeGraph& types = painting_.types();
    for (int vertex = 0; vertex < types.size(); ++vertex) {
      if (!painting_.is_narrow(vertex)) continue;
      Node& node = *copies_[*types[vertex].node];
      node.attrs.set(types[vertex].attr, to_);
      if (node.op() == op::Const) node.attrs.set("value", with_float_type(node.attr<Tensor>("value"), to_));
      node.foreign_fields.clear();
      complete_from_signature(graph_, node);
    }
    for (const Node* node : originals_) {
      for (const Value output : node->outputs()) {
        if (output.dtype() == DType::F32 || output.dtype() == ref_type(DType::F32)) reconcile(output);
      }
    }
  }

 private:
  /// Gives the readers that want the other type one value to share.
  void reconcile(Value original) {
    const TypeGraph& types = painting_.types();
    const bool narrow = painting_.is_narrow(types.of(original));
    const Value value = copies_[*original.node]->output(original.index);
    Value other;
    if (narrow && value.node->pinned) {
      const std::string name = value.node->name();
      graph_.rename(*value.node, name + '/' + short_name(to_));
      other = editor_.add(name, op::Cast, {value}, {{"DstT", DType::F32}}).output();
      other.node->pinned = std::exchange(value.node->pinned, false);
    }
    for (const Use use : original.uses()) {
      if (painting_.is_narrow(types.of(use)) == narrow) continue;
      Node& user = *copies_[*use.user];
      if (narrow && user.op() == op::Cast) {
        connect(graph_, user, {value});
        continue;
      }
      if (!other) other = narrow ? cast(value, DType::F32) : narrowed(original, value);
      graph_.set_input(user, use.slot, other);
    }
  }

  Value cast(Value value, DType to) {
    const Place place{value.node->name() + "/to_" + short_name(to), value.node->device};
    return editor_.at(place).add(op::Cast, {value}, {{"DstT", to}});
  }

  /// A constant is narrowed now, unless that would store a weight twice.
  Value narrowed(Value original, Value value) {
    const Tensor constant = facts_[original].constant;
    const auto reads_wide = [&](Use use) {
      return use.user->op() != op::Retval && !painting_.is_narrow(painting_.types().of(use));
    };
    const bool direct = value.node->op() == op::Const || (value.node->op() == op::Arg && !has_frames_);
    if (!constant || !direct ||
        (constant.stored_size() >= kWeightBytes && std::ranges::any_of(original.uses(), reads_wide)))
      return cast(value, to_);
    Node& node = editor_.add_constant(value.node->name() + '/' + short_name(to_), with_float_type(constant, to_));
    editor_.copy_controls(*value.node, node);
    return node.output();
  }

  const Painting& painting_;
  const Facts& facts_;
  Graph& graph_;
  GraphEditor editor_;
  DType to_;
  std::vector<Node*> originals_;
  NodeMap<Node*> copies_;
  bool has_frames_ = false;
};

void tally(const Graph& graph, const Painting& painting, const Facts& facts, NarrowedGraph& result) {
  for (const Node* node : graph.nodes()) {
    if (node->num_outputs() == 0 || node->output().dtype() != DType::F32 || !is_computation(*node)) continue;
    const double work = facts.work(*node);
    result.work += work;
    if (painting.is_narrow(*node)) {
      result.narrow_work += work;
      ++result.narrow_nodes;
    } else {
      result.islands[std::string(painting.reason(painting.types().of(node->output())))].push_back(node);
    }
  }
}

}  // namespace

std::vector<GraphNarrower::Seed> GraphNarrower::seeds(const Float32Nodes& kept_float32) const {
  std::vector<Seed> seeds;
  for (const Region& region : facts_.regions()) {
    const Facts& facts = facts_.of(*region.graph);
    const std::vector<const Node*> found = Painting(*region.graph, facts, options_, kept_float32).seeds();
    const absl::flat_hash_set<const Node*> is_seed(found.begin(), found.end());
    for (const Node* node : topological_order(*region.graph)) {
      if (!is_seed.contains(node)) continue;
      const Tensor stored = facts[node->inputs().empty() ? node->output() : node->input(0)].constant;
      seeds.push_back({node, 1 + facts.work(*node) + (stored ? static_cast<double>(stored.size()) : 0)});
    }
  }
  return seeds;
}

NarrowedGraph GraphNarrower::narrow(const Float32Nodes& kept_float32) const {
  NarrowedGraph result{model_.clone()};
  const std::vector<Region> copies = regions_of(result.model);
  for (size_t i = 0; const Region& region : facts_.regions()) {
    const Facts& facts = facts_.of(*region.graph);
    const Painting painting(*region.graph, facts, options_, kept_float32);
    tally(*region.graph, painting, facts, result);
    Repainter(*region.graph, painting, facts, *copies[i++].graph, options_.graph_type()).run();
  }
  run_passes(result.model, {.only = {pass::kPrune, pass::kTrimCalls, pass::kAlgebra, pass::kDuplicates}});
  for (const Region& region : regions_of(result.model)) {
    for (const Node* node : region.graph->nodes()) {
      if (node->op() == op::Cast &&
          (node->output().dtype() == options_.graph_type() || node->input(0).dtype() == options_.graph_type()))
        ++result.casts;
    }
  }
  return result;
}

}  // namespace tfgraft
