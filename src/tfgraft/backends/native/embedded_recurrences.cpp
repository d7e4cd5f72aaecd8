#include "tfgraft/backends/native/embedded_recurrences.h"

#include <ranges>

#include "tfgraft/backends/native/byte_flow.h"
#include "tfgraft/ir/op_names.h"
#include "tfgraft/ops/recurrence.h"

namespace tfgraft::lowering {
namespace {

/// The products take this much memory at most.
constexpr int64_t kLargestProducts = int64_t{32} << 20;

/// For a step on [a, b, features] that only moves whole rows of features: its second input for the same on [a, b].
std::optional<Ints> same_move_of_ids(const Draft& draft, const DraftStep& step) {
  if ((step.kind != op::Transpose && step.kind != op::ReverseV2) || !draft.values[step.inputs[1]].constant)
    return std::nullopt;
  Ints axes = draft.values[step.inputs[1]].constant.ints();
  if (step.kind == op::Transpose) {
    if (axes != Ints{1, 0, 2}) return std::nullopt;
    axes.pop_back();
  }
  return std::ranges::all_of(axes, [](int64_t axis) { return axis == 0 || axis == 1; }) ? std::optional(axes)
                                                                                        : std::nullopt;
}

bool reads_small_table(const Draft& draft, const DraftStep& lookup, const DraftStep& layer) {
  if (lookup.kind != op::GatherV2) return false;
  const Tensor& table = draft.values[lookup.inputs[0]].constant;
  const Tensor& axis = draft.values[lookup.inputs[2]].constant;
  const Ints& weights = draft.values[layer.inputs[recurrence::kWeights]].constant.dims();
  return table && table.rank() == 2 && table.size() > 0 && axis && axis.ints() == Ints{0} && weights.size() == 2 &&
         draft.values[layer.inputs[recurrence::kBias]].constant &&
         table.dims()[0] * weights[0] * width_of(Type::Float32) <= kLargestProducts;
}

/// Returns the steps that the layer no longer reads from, the nearest first.
std::vector<int> give_table_to(int layer, const Origins& origins, Draft& draft) {
  std::vector<int> path{origins.producer(draft.steps[layer].inputs.front())};
  while (path.back() >= 0 && same_move_of_ids(draft, draft.steps[path.back()]))
    path.push_back(origins.producer(draft.steps[path.back()].inputs.front()));
  if (path.back() < 0 || !reads_small_table(draft, draft.steps[path.back()], draft.steps[layer])) return {};

  const int table = draft.steps[path.back()].inputs[0];
  int ids = draft.steps[path.back()].inputs[1];
  for (const int mover : path | std::views::reverse | std::views::drop(1)) {
    DraftStep step = draft.steps[mover];
    const Tensor axes = Tensor::vector(DType::I32, same_move_of_ids(draft, step).value());
    Dims dims = draft.values[step.outputs.front()].dims;
    dims.pop_back();
    step.inputs = {ids, draft.add({Type::Int32, to_dims(axes.dims()), axes})};
    ids = draft.add({draft.values[ids].type, dims});
    step.outputs = {ids};
    draft.steps.push_back(std::move(step));
  }
  draft.steps[layer].inputs.front() = ids;
  draft.steps[layer].inputs.push_back(table);
  draft.steps[layer].numbers["has_table"] = {1};
  return path;
}

}  // namespace

void look_up_input_products(Draft& draft) {
  draft.put_in_order();
  const Origins origins(draft);
  std::set<int> bypassed;
  for (auto i = static_cast<int>(draft.steps.size()); i-- > 0;) {
    if (draft.steps[i].kind != op::TfGraftRecurrence && draft.steps[i].kind != op::TfGraftMaskedRecurrence) continue;
    for (const int step : give_table_to(i, origins, draft)) bypassed.insert(step);
  }
  for (const int step : std::views::reverse(bypassed)) {
    const int result = draft.steps[step].outputs.front();
    const auto reads_it = [&](const DraftStep& other) {
      return !other.is_absorbed && std::ranges::count(other.inputs, result) > 0;
    };
    draft.steps[step].is_absorbed =
        std::ranges::none_of(draft.steps, reads_it) && std::ranges::count(draft.outputs, result) == 0;
  }
}

}  // namespace tfgraft::lowering
