#include "all_operations.h"

#include "engine/cuda/launching/formula_source.h"

namespace tfgraft::native {
namespace {

AllOperations all_operations_between(Type operand, Type result) {
  AllOperations all{operand, result};
  const auto add = [&](const Instruction& instruction) {
    all.formula.push_back(instruction);
    return static_cast<int>(all.input_types().size() + all.formula.size()) - 1;
  };
  constexpr int kChoice = 2;
  int chosen = add({Operation::Constant, result});
  for (size_t number = 0; number < std::size(kOperations); ++number) {
    const Instruction instruction{static_cast<Operation>(number), result, {0, 1}};
    const OperationForm form = form_of(instruction.operation);
    if (form != OperationForm::Unary && form != OperationForm::Binary) continue;
    if (!cuda::has_source({instruction}, {operand, operand})) continue;
    const int place = add({.operation = Operation::Constant, .type = Type::Int32, .bits = std::ssize(all.operations)});
    const int is_chosen = add({Operation::Equal, Type::Bool, {kChoice, place}});
    chosen = add({Operation::Select, result, {is_chosen, add(instruction), chosen}});
    all.operations.push_back(instruction.operation);
  }
  // Even with no binary operation, the result must have the sizes of all three inputs.
  add({Operation::Select, result, {add({Operation::Equal, Type::Bool, {0, 1}}), chosen, chosen}});
  return all;
}

}  // namespace

std::vector<AllOperations> formulas_of_all_operations() {
  std::vector<AllOperations> formulas;
  for (size_t operand = 0; operand < std::size(kTypes); ++operand) {
    for (size_t result = 0; result < std::size(kTypes); ++result) {
      const AllOperations all = all_operations_between(static_cast<Type>(operand), static_cast<Type>(result));
      if (!all.operations.empty()) formulas.push_back(all);
    }
  }
  return formulas;
}

}  // namespace tfgraft::native
