// The kernels around a generated formula. launching/formula_source.h shows what one looks like.
#pragma once

#include "operations.cuh"
#include "team.cuh"

namespace tfgraft::native::cuda {

/// One place in a formula's inputs.
struct Element {
  const FormulaArguments& arguments;
  const Coordinates& row;
  int column;

  template <class T>
  TFGRAFT_INLINE T input(int number) const {
    const FormulaInput& input = arguments.inputs[number];
    return static_cast<const T*>(input.data)[row.offset(input.strides) + (column * input.column_stride)];
  }
};

/// For a formula that reduces no rows.
template <class Formula>
struct ElementwiseKernel : KernelOf<FormulaArguments> {
  static TFGRAFT_INLINE void run(const Arguments& arguments) {
    using Result = typename Formula::Result;
    const int first = (block_index() * kThreads * kFormulaElementsOfThread) + thread_index();
    // All results are made before any is stored, so that their loads are in flight together.
    Result results[kFormulaElementsOfThread];
    TFGRAFT_UNROLL
    for (int i = 0; i < kFormulaElementsOfThread; ++i) {
      const Coordinates place(arguments.row_axes, smaller(first + (i * kThreads), arguments.rows - 1));
      results[i] = Formula::at(Element{arguments, place, 0});
    }
    TFGRAFT_UNROLL
    for (int i = 0; i < kFormulaElementsOfThread; ++i) {
      const int position = first + (i * kThreads);
      if (position < arguments.rows) static_cast<Result*>(arguments.result)[position] = results[i];
    }
  }
};

/// The row of this thread's team. Each reduction is a pass over it, which works out its terms from the inputs again.
/// A team past the last row repeats that row, since the whole block must take part in a reduction.
class Row {
 public:
  explicit TFGRAFT_INLINE Row(const FormulaArguments& arguments)
      : arguments_(arguments),
        number_(team_in_grid(arguments.team)),
        place_(arguments.row_axes, smaller(number_, arguments.rows - 1)) {}

  template <class Reduction, class Term>
  TFGRAFT_INLINE float reduce(int reduction, Term term) const {
    const int columns = arguments_.reduced_columns[reduction];
    float total = Reduction::identity();
    for (int column = member_of(arguments_.team); column < columns; column += arguments_.team.size)
      total = Reduction::combine(total, term(Element{arguments_, place_, column}));
    total = combine_in_team(total, arguments_.team, [](float a, float b) { return Reduction::combine(a, b); });
    return Reduction::finish(total, columns);
  }

  template <class Result, class Value>
  TFGRAFT_INLINE void store(Value value) const {
    if (number_ >= arguments_.rows) return;
    Result* const row = static_cast<Result*>(arguments_.result) + (number_ * arguments_.result_columns);
    for (int column = member_of(arguments_.team); column < arguments_.result_columns; column += arguments_.team.size)
      row[column] = value(Element{arguments_, place_, column});
  }

 private:
  const FormulaArguments& arguments_;
  int number_;
  Coordinates place_;
};

template <class Formula>
struct RowsKernel : KernelOf<FormulaArguments> {
  static TFGRAFT_INLINE void run(const Arguments& arguments) { Formula::along(Row(arguments)); }
};

}  // namespace tfgraft::native::cuda
