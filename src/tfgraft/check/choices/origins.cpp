#include "tfgraft/check/choices/origins.h"

#include <algorithm>

#include "tfgraft/ops/op.h"
#include "tfgraft/ops/signature.h"

namespace tfgraft {
namespace {

bool only_rearranges(const Node& node) {
  return has_trait(node, Trait::Reshape) ||
         node.op().is_any({op::Identity, op::StopGradient, op::EnsureShape, op::Slice, op::StridedSlice});
}

/// The input whose elements the node maps one by one. Nothing if it does not.
std::optional<int> labelled_slot(const Node& node) {
  if (node.op().is_any({op::Cast, op::AsString})) return 0;
  if (has_trait(node, Trait::Lookup) || node.op() == op::LookupTableFindV2) return 1;
  if (!node.op().is_any({op::Add, op::AddV2, op::Sub})) return std::nullopt;
  const Tensor offset = literal_value(node.input(1));
  return offset && offset.size() == 1 ? std::optional(0) : std::nullopt;
}

std::optional<Ranking> ranking_of(Value value) {
  std::vector<Use> labelling;
  while (!value.node->fed) {
    Node& node = *value.node;
    if (is_arg_extreme(node) || (node.op() == op::TopKV2 && value.index == 1))
      return Ranking{&node, {labelling.rbegin(), labelling.rend()}};
    const std::optional<int> slot = labelled_slot(node);
    if (slot) labelling.push_back({&node, *slot});
    if (!slot && !only_rearranges(node) && node.op() != op::IdentityN) break;
    value = node.input(node.op() == op::IdentityN ? value.index : slot.value_or(0));
  }
  return std::nullopt;
}

/// Past such a node, what a top-k picked is no longer a list, as when it picked experts.
bool mixes_items(const Node& node) {
  const std::string& name = node.op().str();
  return has_trait(node, Trait::MatrixProduct) || has_trait(node, Trait::Convolution) ||
         node.op().is_any({op::Einsum, op::Sum, op::Mean, op::AddN}) || name.find("Segment") != std::string::npos ||
         name.find("Scatter") != std::string::npos;
}

bool follows_all(const Node& /*node*/, Value /*input*/) { return true; }

bool has_node(const std::vector<NestedValue>& values, const auto& is_wanted) {
  return std::ranges::any_of(values, [&](const NestedValue& each) { return is_wanted(*each.value.node); });
}

/// Empty unless one of them sees what one of them picked.
std::vector<NestedValue> token_pickers_of(const Model& model, Value output) {
  std::vector<NestedValue> pickers = values_upstream(
      model, {output}, [](const Node& node, Value input) { return !is_arg_extreme(node) && !is_float(input.dtype()); });
  std::erase_if(pickers, [](const NestedValue& each) { return !is_arg_extreme(*each.value.node); });
  const auto is_picker = [&](const Node& node) {
    return std::ranges::count(pickers, node.output(), &NestedValue::value) > 0;
  };
  const bool feeds_back = std::ranges::any_of(pickers, [&](const NestedValue& picker) {
    return has_node(values_upstream(model, {picker.value.node->input(0), picker.function}, follows_all), is_picker);
  });
  return feeds_back ? pickers : std::vector<NestedValue>();
}

}  // namespace

OutputOrigin origin_of(const Model& model, Value output) {
  OutputOrigin origin;
  const std::vector<NestedValue> all = values_upstream(model, {output}, follows_all);
  origin.follows_tokens = has_node(all, is_arg_extreme);
  origin.follows_suppression = has_node(all, [](const Node& node) { return has_trait(node, Trait::Suppression); });
  origin.follows_picks = origin.follows_suppression;
  for (const NestedValue& each :
       values_upstream(model, {output}, [](const Node& node, Value) { return !mixes_items(node); })) {
    if (each.value.node->op() != op::TopKV2) continue;
    origin.follows_top_k = true;
    origin.follows_picks |= each.value.index == 1;
  }
  if (is_float(output.dtype())) return origin;
  origin.ranking = ranking_of(output);
  if (!origin.ranking && origin.follows_tokens) origin.token_pickers = token_pickers_of(model, output);
  return origin;
}

}  // namespace tfgraft
