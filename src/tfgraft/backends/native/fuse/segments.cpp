#include "tfgraft/backends/native/fuse/formulas.h"
#include "tfgraft/backends/native/fuse/rules.h"

namespace tfgraft::lowering {
namespace {

bool is_column(const DraftValue& value) { return value.dims.size() == 2 && value.dims.back() == Dim(1); }

}  // namespace

const step::Gather* row_lookup_behind(ValueId value, const Draft& draft) {
  const auto* gather = draft.as<step::Gather>(draft.producer(value));
  if (!gather || draft.values[value].type != Type::Float32 || draft.readers(value).contains(kCaller)) return nullptr;
  const DraftValue& table = draft.values[gather->table];
  const Tensor axis = gather->axis ? draft.values[gather->axis->value].constant : Tensor::scalar(DType::I32, 0);
  const bool picks_rows = axis && axis.ints() == Ints{0} && draft.values[gather->indices].dims.size() == 1;
  return picks_rows && table.dims.size() == 2 ? gather : nullptr;
}

void gather_in_segments(StepId id, Draft& draft) {
  const auto* reduce = draft.as<step::SegmentReduce>(id);
  if (!reduce || draft.values[reduce->ids].dims.size() != 1) return;
  ValueId gathered = reduce->x;
  std::optional<ValueId> scales;
  const StepId product = draft.producer(reduce->x);
  const Instruction* instruction = instruction_of(product, draft);
  if (instruction && instruction->operation == Operation::Mul && draft.only_reader(reduce->x) == id) {
    const ValueIds factors = draft[product].inputs();
    const bool scales_come_first = !is_column(draft.values[factors[1]]);
    gathered = factors[scales_come_first ? 1 : 0];
    scales = factors[scales_come_first ? 0 : 1];
    if (!is_column(draft.values[*scales]) || draft.values[gathered].dims.size() != 2 ||
        !draft.values[gathered].dims.back().is_number())
      return;
  }
  const step::Gather* gather = row_lookup_behind(gathered, draft);
  if (!gather) return;
  draft.edit(id, [&](DraftStep& step) {
    auto& fused = *step.as<step::SegmentReduce>();
    fused.x = gather->table;
    fused.rows = gather->indices;
    fused.scales = scales;
  });
  if (scales) draft.remove(product);
  if (draft.readers(gathered).empty()) draft.remove(draft.producer(gathered));
}

}  // namespace tfgraft::lowering
