// A slice moves back past the ops that feed only it, so that the positions it drops are never computed. A transformer
// that is read at its first token, say, needs most of its last layer for that token alone.
#include <algorithm>
#include <ranges>
#include <utility>

#include "tfgraft/ops/signature.h"
#include "tfgraft/ops/window.h"
#include "tfgraft/passes/rules.h"
#include "tfgraft/passes/structure.h"

namespace tfgraft {
namespace {

/// With an axis laid out as [outer, length, inner]: `size` positions of `length`, from `begin`. Reshapes keep it so.
struct Stretch {
  int axis;
  int64_t length;
  int64_t inner;
  int64_t begin;
  int64_t size;

  bool operator==(const Stretch&) const = default;
};

/// For each input of a node, the part it needs; nothing for all of it.
using Needs = std::vector<std::optional<Stretch>>;

bool is_float_slice(const Node* node) {
  return node->op().is_any({"StridedSlice", "Slice"}) && is_float(node->output().dtype());
}

bool is_reshape(const Node& node) { return node.op().is_any({"Reshape", "Squeeze", "ExpandDims"}); }

/// Whether dropping all inputs but the first loses no ordering.
bool has_plain_parameters(const Node& node) {
  return std::ranges::all_of(node.inputs().subspan(1),
                             [](Value input) { return input.produced_by("Const") && input.node->controls().empty(); });
}

class SlicePusher {
 public:
  SlicePusher(Graph& graph, const Facts& facts)
      : graph_(graph), facts_(facts), order_(topological_order(graph)), frames_(graph, order_) {}

  int run() {
    for (const Node* node : std::views::reverse(order_)) {
      if (frames_.of(*node) != 0 || node->fed) continue;
      is_float_slice(node) ? plan_slice(*node) : plan_producer(*node);
    }
    int moved = 0;
    for (Node* node : order_) {
      const Plan plan = plans_[*node];
      if (plan.needs.empty()) continue;
      const bool follows_work =
          std::ranges::any_of(node->inputs(), [&](Value input) { return parts_.contains(input); });
      if (plan.wanted && (follows_work || entry_of(node->op()).work)) parts_[node->output()] = narrow(*node, plan);
      if (plan.wanted || !follows_work) continue;
      become(graph_, *node, "Reshape",
             {parts_[node->input(0)], ints(*node, *reshape_target(facts_[node->output()].dims))});
      ++moved;
    }
    return moved;
  }

 private:
  struct Plan {
    /// Of the node's output. Nothing for the slice itself.
    std::optional<Stretch> wanted;
    Needs needs;
  };

  std::optional<Ints> narrowed_sizes(Value value, const Stretch& stretch) const {
    Dims dims = *facts_[value].dims;
    dims[stretch.axis] = exact_div(dims[stretch.axis], stretch.length) * stretch.size;
    return reshape_target(dims);
  }

  /// How many elements lie between one position of the stretch and the next.
  Dim stride(Value value, const Stretch& stretch) const {
    return product(std::span(*facts_[value].dims).subspan(stretch.axis + 1)) * stretch.inner;
  }

  bool can_cut(Value value, const Stretch& stretch) const {
    const Dim step = stride(value, stretch);
    return (is_float(value.dtype()) || value.dtype() == DType::Bool) && narrowed_sizes(value, stretch) &&
           step.is_number() && step.number() > 0 && std::in_range<int32_t>(step.number());
  }

  void plan_slice(const Node& node) {
    const auto window = facts_.ask(node, std::optional<Window>(), [](const Site& site) { return window_of(site, 0); });
    if (!window || window->size == 0 || !has_plain_parameters(node) || !reshape_target(facts_[node.output()].dims))
      return;
    const Stretch stretch{window->axis, (*facts_[window->source].dims)[window->axis].number(), 1, window->begin,
                          window->size};
    if (!can_cut(window->source, stretch)) return;
    plans_[node].needs.resize(node.num_inputs());
    plans_[node].needs[0] = stretch;
  }

  void plan_producer(const Node& node) {
    const OpEntry& entry = entry_of(node.op());
    if (node.num_outputs() != 1 || node.output().uses().empty() || node.pinned || !node.controls().empty() ||
        !node.dependents().empty() || entry.effects != Effects::Pure)
      return;
    const auto need_of = [&](Use use) {
      const Needs& needs = plans_[*use.user].needs;
      return needs.empty() ? std::nullopt : needs[use.slot];
    };
    const auto wanted = need_of(node.output().uses().front());
    if (!wanted || std::ranges::any_of(node.output().uses(), [&](Use use) { return need_of(use) != wanted; })) return;
    // The others hold sizes, or inputs that their rule does not tie to an axis.
    const bool follows = entry.follow && entry.sizes.empty() && !is_flow_primitive(node) &&
                         node.op() != "EnsureShape" && !node.op().str().starts_with('_');
    Needs needs;
    if (is_reshape(node)) {
      needs = through_reshape(node, *wanted);
    } else if (follows) {
      needs = facts_.ask(node, Needs(), [&](const Site& site) { return through_op(site, *wanted); });
    }
    plans_[node] = {wanted, std::move(needs)};
  }

  Needs through_reshape(const Node& node, const Stretch& wanted) const {
    const Value input = node.input(0);
    for (int axis = 0; has_plain_parameters(node) && axis < facts_[input].rank(); ++axis) {
      Stretch stretch{axis, wanted.length, 1, wanted.begin, wanted.size};
      const Dim inner = exact_div(stride(node.output(), wanted), stride(input, stretch));
      if (!inner.is_number() || !exact_div((*facts_[input].dims)[axis], inner * wanted.length).known()) continue;
      stretch.inner = inner.number();
      Needs needs(node.num_inputs());
      needs[0] = stretch;
      return can_cut(input, stretch) ? needs : Needs();
    }
    return {};
  }

  Needs through_op(const Site& site, const Stretch& wanted) const {
    const Node& node = site.node;
    Needs needs(node.num_inputs());
    for (int slot = 0; slot < node.num_inputs(); ++slot) {
      if (site.rank(slot) < 0 || is_ref(node.input(slot).dtype())) return {};
      for (int axis = 0; axis < site.rank(slot); ++axis) {
        const Dim& size = site.dims(slot)[axis];
        if (size == 1 || entry_of(node.op()).follow(site, slot, axis) != wanted.axis) continue;
        if (needs[slot] || size != (*site.outputs[0].dims)[wanted.axis]) return {};
        (needs[slot] = wanted)->axis = axis;
        if (!can_cut(node.input(slot), *needs[slot])) return {};
      }
    }
    return std::ranges::count(needs, std::optional<Stretch>()) == node.num_inputs() ? Needs() : needs;
  }

  Value add(const Node& beside, std::string_view op, const Values& inputs, Attrs attrs = {}) {
    Node& node = add_op(graph_, beside.name() + "/part", op, inputs, std::move(attrs));
    node.device = beside.device;
    return node.output();
  }

  Value ints(const Node& beside, const Ints& numbers) {
    return add(beside, "Const", {}, {{"dtype", DType::I32}, {"value", Tensor::vector(DType::I32, numbers)}});
  }

  Value part_of(Value value, const Stretch& stretch, const Node& reader) {
    if (parts_.contains(value)) return parts_[value];
    const Value rows =
        add(reader, "Reshape", {value, ints(reader, {-1, stretch.length, stride(value, stretch).number()})});
    const Value cut =
        add(reader, "Slice", {rows, ints(reader, {0, stretch.begin, 0}), ints(reader, {-1, stretch.size, -1})});
    return add(reader, "Reshape", {cut, ints(reader, *narrowed_sizes(value, stretch))});
  }

  Value narrow(const Node& node, const Plan& plan) {
    Values inputs;
    for (int slot = 0; slot < node.num_inputs(); ++slot)
      inputs.push_back(plan.needs[slot] ? part_of(node.input(slot), *plan.needs[slot], node) : node.input(slot));
    return is_reshape(node)
               ? add(node, "Reshape", {inputs[0], ints(node, *narrowed_sizes(node.output(), *plan.wanted))})
               : add(node, node.op().str(), inputs, node.attrs);
  }

  Graph& graph_;
  const Facts& facts_;
  std::vector<Node*> order_;
  Frames frames_;
  NodeMap<Plan> plans_{graph_};
  /// The narrowed forms of values, where narrowing saves a product or a convolution some work.
  absl::flat_hash_map<Value, Value> parts_;
};

bool has_float_slice(const Region& region) { return std::ranges::any_of(region.graph->nodes(), is_float_slice); }

}  // namespace

int push_slices(Model& model, Refusals& refusals) {
  if (std::ranges::none_of(regions_of(model), has_float_slice)) return 0;
  const ModelFacts facts(model);
  int moved = 0;
  for (const Region& region : facts.regions()) {
    if (has_float_slice(region)) moved += SlicePusher(*region.graph, facts.of(*region.graph)).run();
  }
  if (moved > 0) prune(model, refusals);
  return moved;
}

}  // namespace tfgraft
