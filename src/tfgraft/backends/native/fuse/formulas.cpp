#include "tfgraft/backends/native/fuse/formulas.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "tfgraft/backends/native/fuse/rules.h"

namespace tfgraft::lowering {
namespace {

Dim last_of(const Dims& dims) { return dims.empty() ? Dim(1) : dims.back(); }

/// Whether `part` is known to be repeated along an axis of `whole` other than the last.
bool has_fewer_rows(const Dims& part, const Dims& whole) {
  for (size_t from_end = 2; from_end <= whole.size(); ++from_end) {
    const bool is_repeated = from_end > part.size() || part[part.size() - from_end] == Dim(1);
    if (is_repeated && whole[whole.size() - from_end] != Dim(1)) return true;
  }
  return part.empty() && !whole.empty();
}

}  // namespace

const Instruction* instruction_of(StepId id, const Draft& draft) {
  const auto* step = draft.as<step::Elementwise>(id);
  if (!step || step->formula.size() != 1) return nullptr;
  const auto is_ranked = [&](ValueId value) { return draft.values[value].is_ranked; };
  return std::ranges::all_of(step->inputs, is_ranked) ? &step->formula.front() : nullptr;
}

bool is_scalar_operand(const step::Elementwise& step, ValueId input, const Draft& draft) {
  const Tensor& constant = draft.values[input].constant;
  if (!constant || constant.size() != 1 || step.formula.front().shape_rule != ShapeRule::Broadcast) return false;
  return std::ranges::any_of(step.inputs, [&](ValueId other) {
    return !draft.values[other].constant && std::ssize(draft.values[other].dims) >= constant.rank();
  });
}

step::Elementwise formula_of(const InstructionGroup& group, const Draft& draft) {
  step::Elementwise joined;
  std::map<ValueId, int> numbers;
  for (const StepId member : group) {
    const step::Elementwise& step = *draft.as<step::Elementwise>(member);
    for (const ValueId input : step.inputs) {
      if (group.contains(draft.producer(input)) || is_scalar_operand(step, input, draft)) continue;
      if (numbers.try_emplace(input, joined.inputs.size()).second) joined.inputs.push_back(input);
    }
  }
  const auto append = [&](const Instruction& instruction) {
    joined.formula.push_back(instruction);
    return static_cast<int>(joined.inputs.size() + joined.formula.size()) - 1;
  };
  const auto append_scalar = [&](const DraftValue& value) {
    Instruction scalar{Operation::Constant, value.type};
    std::memcpy(&scalar.bits, value.constant.bytes().data(), width_of(value.type));
    return append(scalar);
  };
  for (const StepId member : group) {
    const step::Elementwise& step = *draft.as<step::Elementwise>(member);
    Instruction instruction = step.formula.front();
    for (size_t slot = 0; const ValueId input : step.inputs) {
      instruction.operands.at(slot++) =
          is_scalar_operand(step, input, draft) ? append_scalar(draft.values[input]) : numbers.at(input);
    }
    numbers[draft[member].result()] = append(instruction);
  }
  return joined;
}

void join_formula(StepId id, Draft& draft) {
  if (!instruction_of(id, draft)) return;
  const Dims& dims = draft.values[draft[id].result()].dims;
  Dim row_length = last_of(dims);
  InstructionGroup group;
  for (std::set<StepId> pending{id}; !pending.empty() && group.size() < kMostInstructions;) {
    const StepId next = pending.extract(std::prev(pending.end())).value();
    const Instruction* instruction = instruction_of(next, draft);
    if (!instruction) continue;
    const ValueId result = draft[next].result();
    const ValueIds inputs = draft[next].inputs();
    // A value that is the same for many rows is cheaper to compute once, by itself.
    if (next != id &&
        (!std::ranges::includes(group, draft.readers(result)) || has_fewer_rows(draft.values[result].dims, dims)))
      continue;
    if (reads_whole_rows(instruction->operation)) {
      const Dim length = last_of(draft.values[inputs.front()].dims);
      if (next != id && row_length != Dim(1) && row_length != length) continue;
      row_length = length;
    }
    group.insert(next);
    for (const ValueId input : inputs) pending.insert(draft.producer(input));
  }
  const step::Elementwise joined = formula_of(group, draft);
  group.erase(id);
  for (const StepId member : group) draft.remove(member);
  draft.edit(id, [&](DraftStep& step) { step.kind = joined; });
}

}  // namespace tfgraft::lowering
