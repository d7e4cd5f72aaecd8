// The kernels around a generated formula. launching/formula_source.h shows what one looks like.
#pragma once

#include "operations.cuh"
#include "team.cuh"

namespace tfgraft::native::cuda {

/// Where a run of each of a formula's inputs starts.
template <int kAxes, int kRun>
struct Place {
  const FormulaArguments& arguments;
  const CoordinatesIn<kAxes>& row;
  int column;

  template <class Stored>
  TFGRAFT_INLINE const Stored* address(int number, int distance) const {
    const FormulaInput& input = arguments.inputs[number];
    return static_cast<const Stored*>(input.data) + (row.offset(input.strides) + distance);
  }

  template <class Stored>
  TFGRAFT_INLINE auto neighbours(int number) const {
    return load_run<kRun>(address<Stored>(number, kRun > 1 ? column : column * arguments.inputs[number].column_stride));
  }

  /// For an input that is the same all along the row.
  template <class Stored>
  TFGRAFT_INLINE auto repeated(int number) const {
    const auto only = widened(*address<Stored>(number, 0));
    Vector<NumberIn<Stored>, kRun> run;
    TFGRAFT_UNROLL
    for (auto& each : run.at) each = only;
    return run;
  }
};

/// `value` takes the inputs and a position in their run.
template <class Formula, class Value>
TFGRAFT_INLINE auto run_of_results(const typename Formula::Inputs& inputs, Value value) {
  Vector<NumberIn<typename Formula::Result>, Formula::kRun> results;
  TFGRAFT_UNROLL
  for (int i = 0; i < Formula::kRun; ++i) results.at[i] = value(inputs, i);
  return results;
}

/// For a formula that reduces no rows.
template <class Formula>
struct ElementwiseKernel : KernelOf<FormulaArguments> {
  using Inputs = typename Formula::Inputs;

  static TFGRAFT_INLINE void run(const Arguments& arguments) {
    const int first = (block_index() * kThreads * kFormulaRunsOfThread) + thread_index();
    // All inputs are read before any result is stored, so that their loads are in flight together.
    Inputs inputs[kFormulaRunsOfThread];
    TFGRAFT_UNROLL
    for (int i = 0; i < kFormulaRunsOfThread; ++i) {
      const CoordinatesIn<Formula::kAxes> row(arguments.row_axes, smaller(first + (i * kThreads), arguments.rows - 1));
      inputs[i] = Formula::read({arguments, row, 0});
    }
    TFGRAFT_UNROLL
    for (int i = 0; i < kFormulaRunsOfThread; ++i) {
      const int run = first + (i * kThreads);
      const auto results =
          run_of_results<Formula>(inputs[i], [](const Inputs& own, int j) { return Formula::at(own, j); });
      auto* const all = static_cast<typename Formula::Result*>(arguments.result);
      if (run < arguments.rows) store_run(all + (run * Formula::kRun), results, arguments.fault);
    }
  }
};

/// The row of this thread's team. Each reduction is a pass over it, which works out its terms from the inputs again. A
/// thread reads its first runs only once. A team past the last row repeats that row, since the whole block must take
/// part in a reduction.
template <class Formula>
class Row {
  using Inputs = typename Formula::Inputs;
  static constexpr int kRun = Formula::kRun;
  static constexpr int kHeldRuns = sizeof(Inputs) <= 5 * kVectorBytes ? kMostHeldRuns : 1;

 public:
  explicit TFGRAFT_INLINE Row(const FormulaArguments& arguments)
      : arguments_(arguments),
        team_{arguments.team_size, 1},
        number_(team_in_grid(team_)),
        place_(arguments.row_axes, smaller(number_, arguments.rows - 1)) {
    TFGRAFT_UNROLL
    for (int i = 0; i < kHeldRuns; ++i) held_[i] = read(column_of(i) < arguments.columns ? column_of(i) : 0);
  }

  template <class Reduction, class Term>
  TFGRAFT_INLINE float reduce(int reduction, Term term) const {
    const int columns = arguments_.reduced_columns[reduction];
    float total = Reduction::identity();
    for_each_run(columns, [&](const Inputs& inputs, int column) {
      float combined = total;
      TFGRAFT_UNROLL
      for (int i = 0; i < kRun; ++i) combined = Reduction::combine(combined, term(inputs, i));
      total = column < columns ? combined : total;
    });
    total = combine_in_team(total, team_, [](float a, float b) { return Reduction::combine(a, b); });
    return Reduction::finish(total, columns);
  }

  template <class Value>
  TFGRAFT_INLINE void store(Value value) const {
    if (number_ >= arguments_.rows) return;
    const int columns = arguments_.result_columns;
    auto* const row = static_cast<typename Formula::Result*>(arguments_.result) + (number_ * columns);
    for_each_run(columns, [&](const Inputs& inputs, int column) {
      const auto results = run_of_results<Formula>(inputs, value);
      if (column + kRun <= columns) {
        store_run(row + column, results, arguments_.fault);
      } else if (column < columns) {
        // Only a result with one column has part of a run.
        store_run<false>(row, results, arguments_.fault, 1);
      }
    });
  }

 private:
  TFGRAFT_INLINE int column_of(int run) const { return (member_of(team_) + (run * team_.size)) * kRun; }
  TFGRAFT_INLINE Inputs read(int column) const { return Formula::read({arguments_, place_, column}); }

  /// It may also visit runs that start past `columns`.
  template <class Visit>
  TFGRAFT_INLINE void for_each_run(int columns, Visit visit) const {
    TFGRAFT_UNROLL
    for (int i = 0; i < kHeldRuns; ++i) visit(held_[i], column_of(i));
    TFGRAFT_KEEP_LOOP
    for (int i = kHeldRuns; column_of(i) < columns; ++i) visit(read(column_of(i)), column_of(i));
  }

  const FormulaArguments& arguments_;
  Team team_;
  int number_;
  CoordinatesIn<Formula::kAxes> place_;
  Inputs held_[kHeldRuns];
};

template <class Formula>
struct RowsKernel : KernelOf<FormulaArguments> {
  static TFGRAFT_INLINE void run(const Arguments& arguments) { Formula::along(Row<Formula>(arguments)); }
};

}  // namespace tfgraft::native::cuda
