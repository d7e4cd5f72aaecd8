#pragma once

#include <vector>

#include "program/formula.h"

namespace tfgraft::native {

/// A formula of (a, b, choice) that gives operations[choice](a, b). So one kernel tests many operations.
struct AllOperations {
  std::vector<Type> input_types() const { return {operand, operand, Type::Int32}; }

  Type operand;
  Type result;
  std::vector<Operation> operations;
  Formula formula;
};

/// Between them, these have each elementwise operation that the GPU takes, for each pair of types.
std::vector<AllOperations> formulas_of_all_operations();

}  // namespace tfgraft::native
