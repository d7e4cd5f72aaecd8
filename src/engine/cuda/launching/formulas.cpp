// Formulas over whole tensors, which are seen as rows and columns.
#include <algorithm>
#include <bit>

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/formula_source.h"
#include "engine/cuda/launching/launching.h"

namespace tfgraft::native::cuda {
namespace {

std::vector<Type> types_of(const Views& views) {
  std::vector<Type> types;
  for (const View& view : views) types.push_back(view.type);
  return types;
}

bool reads_rows(const Formula& formula) {
  return std::ranges::any_of(formula, reads_whole_rows, &Instruction::operation);
}

/// The length of the last axis of each of the formula's values.
Sizes columns_of_values(const launch::Map& map) {
  Sizes columns;
  for (const View& input : map.inputs) columns.push_back(input.rank() == 0 ? 1 : input.sizes.back());
  for (const Instruction& instruction : map.formula) {
    int64_t own = 1;
    for (int i = 0; i < operand_count(instruction.operation) && !reduces(instruction.operation); ++i) {
      if (columns[instruction.operands[i]] != 1) own = columns[instruction.operands[i]];
    }
    columns.push_back(own);
  }
  return columns;
}

bool broadcasts_to(const Sizes& own, const Sizes& sizes) {
  const auto fits = [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; };
  return own.size() <= sizes.size() && std::equal(own.rbegin(), own.rend(), sizes.rbegin(), fits);
}

/// Up to a warp for a short row, and so many threads for a long one that each has about eight columns.
Team team_for_row(int64_t columns) {
  constexpr int64_t kColumnsOfThread = 8;
  const int64_t threads = std::max(std::min<int64_t>(columns, kWarpLanes), columns / kColumnsOfThread);
  return {to_int(static_cast<int64_t>(std::bit_ceil(std::min<uint64_t>(threads, kBlockThreads)))), 1};
}

/// All but the addresses. Nothing if the inputs do not fit the result, or a kernel's arguments.
std::optional<FormulaArguments> arguments_for(const launch::Map& map) {
  const bool has_rows = reads_rows(map.formula);
  const std::vector<int> reduced = reduced_values(map.formula);
  if (map.inputs.size() > kMostFormulaInputs || reduced.size() > kMostFormulaReductions) return std::nullopt;
  const Sizes columns = columns_of_values(map);
  Sizes sizes = map.result.sizes;
  const int row_rank = map.result.rank() - (has_rows ? 1 : 0);
  if (row_rank < 0) return std::nullopt;

  FormulaArguments arguments{.rows = to_int(count_of(part_of(sizes, 0, row_rank))),
                             .result_columns = to_int(has_rows ? sizes.back() : 1)};
  if (has_rows) {
    const auto whole = std::ranges::find_if(columns, [](int64_t own) { return own != 1; });
    sizes.back() = whole == columns.end() ? 1 : *whole;
    arguments.team = team_for_row(sizes.back());
  }
  std::vector<Layout> row_starts;
  for (size_t i = 0; i < map.inputs.size(); ++i) {
    if (!broadcasts_to(map.inputs[i].sizes, sizes)) return std::nullopt;
    const Layout repeated = map.inputs[i].broadcast(sizes);
    row_starts.push_back(repeated.axes(0, row_rank));
    arguments.inputs[i].column_stride = has_rows ? to_int(repeated.strides.back()) : 0;
  }
  const std::optional<Walk> walk = walk_of(row_starts);
  if (!walk) return std::nullopt;
  arguments.row_axes = walk->axes;
  for (size_t i = 0; i < map.inputs.size(); ++i) arguments.inputs[i].strides = walk->strides[i];
  for (size_t i = 0; i < reduced.size(); ++i) arguments.reduced_columns[i] = to_int(columns[reduced[i]]);
  return arguments;
}

}  // namespace

bool takes(const launch::Map& map) {
  return map.result.is_dense() && has_source(map.formula, types_of(map.inputs)) && arguments_for(map);
}

void add_calls(const launch::Map& map, Builder& builder) {
  const auto& [inputs, result, formula] = map;
  const FormulaArguments sizes = *arguments_for(map);
  const bool has_rows = reads_rows(formula);
  const Kernel kernel{"formula.cuh", has_rows ? "RowsKernel<Formula>" : "ElementwiseKernel<Formula>",
                      source_of(formula, types_of(inputs))};
  const Grid grid = has_rows ? grid_of_teams(sizes.rows, sizes.team)
                             : grid_of_threads(divide_up(sizes.rows, kFormulaElementsOfThread));
  builder.add(kernel, grid, [=](const Addresses& at) {
    FormulaArguments arguments = sizes;
    arguments.result = at.of(result);
    for (size_t i = 0; i < inputs.size(); ++i) arguments.inputs[i].data = at.of(inputs[i]);
    return arguments;
  });
}

}  // namespace tfgraft::native::cuda
