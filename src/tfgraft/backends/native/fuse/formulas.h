// Formulas from groups of single instructions.
#pragma once

#include "tfgraft/backends/native/draft.h"

namespace tfgraft::lowering {

/// Keeps the working memory of a formula within the first-level cache.
constexpr size_t kMostInstructions = 48;

/// Steps of one instruction each.
using InstructionGroup = std::set<StepId>;

/// Null unless the step is a formula of one instruction, on values of known rank.
const Instruction* instruction_of(StepId id, const Draft& draft);
/// Whether an input of such a step is one constant number that has no say in the shape of the result.
bool is_scalar_operand(const step::Elementwise& step, ValueId input, const Draft& draft);
/// One step that does the work of the group. Its result is that of the last member.
step::Elementwise formula_of(const InstructionGroup& group, const Draft& draft);

}  // namespace tfgraft::lowering
