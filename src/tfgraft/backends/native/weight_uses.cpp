#include "tfgraft/backends/native/weight_uses.h"

#include "program/step_kinds.h"
#include "tfgraft/ir/op_names.h"

namespace tfgraft::lowering {
namespace {

bool is_lookup(const Step& step) { return step.kind == op::Gather || step.kind == op::GatherV2; }

/// The axes of the input that get a scale for each position. Nothing unless the step reads it as weights or a table.
std::optional<native::ScaledAxis> channels_of(const Step& step, size_t slot, const Ints& dims) {
  const auto rank = std::ssize(dims);
  const auto axes = [&](int64_t begin, int64_t end) {
    const auto count = [&](int64_t from, int64_t to) {
      return checked_product(Ints(dims.begin() + from, dims.begin() + to)).value();
    };
    return native::ScaledAxis{count(begin, end), count(end, rank)};
  };
  if (rank < 2) return std::nullopt;
  if ((is_lookup(step) && slot == 0) || (step.flag("has_table") && slot + 1 == step.inputs.size())) return axes(0, 1);
  if ((step.kind == op::TfGraftRecurrence || step.kind == op::TfGraftMaskedRecurrence) && (slot == 1 || slot == 2))
    return axes(0, 1);
  if ((step.kind == op::BlockLSTM || step.kind == op::BlockLSTMV2) && slot == 4) return axes(1, 2);
  if (slot != 1) return std::nullopt;
  if (step.kind == native::kDense.name)
    return step.flag("transpose_b") ? axes(0, 1) : axes(step.number("depth_axes"), rank);
  if (step.kind == native::kConvolution.name) return axes(rank - (step.flag("depthwise") ? 2 : 1), rank);
  if (step.kind == native::kTransposedConvolution.name) return axes(rank - 2, rank - 1);
  return std::nullopt;
}

}  // namespace

std::vector<WeightUse> find_weights(const Draft& draft) {
  std::vector<WeightUse> uses;
  std::map<int, size_t> places;
  std::vector<size_t> reads(draft.values.size());
  for (const int output : draft.outputs) ++reads[output];
  for (int i = 0; i < std::ssize(draft.steps); ++i) {
    const DraftStep& step = draft.steps[i];
    for (size_t slot = 0; slot < step.inputs.size(); ++slot) {
      const int input = step.inputs[slot];
      const Tensor& constant = draft.values[input].constant;
      ++reads[input];
      if (!constant || constant.dtype() != DType::F32 || constant.size() == 0) continue;
      const std::optional<native::ScaledAxis> channels = channels_of(step, slot, constant.dims());
      if (!channels) continue;
      const auto [place, is_new] = places.try_emplace(input, uses.size());
      if (is_new) uses.push_back({input, {constant, *channels}});
      uses[place->second].readers.push_back(i);
      uses[place->second].is_copied |= is_lookup(step);
      uses[place->second].is_multiplied |= !is_lookup(step);
    }
  }
  for (WeightUse& use : uses) {
    const std::string& kind = draft.steps[use.readers.front()].kind;
    use.is_of_one_layer = reads[use.value] == 1 && (kind == native::kDense.name || kind == native::kConvolution.name);
    use.is_copied |= reads[use.value] > use.readers.size();
  }
  return uses;
}

void store_narrow_where_exact(Draft& draft) {
  for (const WeightUse& use : find_weights(draft)) {
    DraftValue& value = draft.values[use.value];
    if (!value.weight) continue;
    std::optional<NarrowWeight> narrow = as_exact_int8(use.matrix);
    const bool serves = narrow && 2 * narrow->bytes.size() <= value.constant.dense_bytes() &&
                        (!use.is_copied || widen(*narrow, value.constant.dims()) == value.constant);
    value.narrow = serves ? narrow : as_exact_16_bits(value.constant);
  }
}

}  // namespace tfgraft::lowering
