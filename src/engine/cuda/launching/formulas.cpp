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

/// Up to a warp for a short row, and so many threads for a long one that they hold all of it if they can.
int team_size_for_row(int64_t runs) {
  const int64_t threads = std::max(std::min<int64_t>(runs, kWarpLanes), divide_up(runs, kMostHeldRuns));
  return to_int(static_cast<int64_t>(std::bit_ceil(std::min<uint64_t>(threads, kBlockThreads))));
}

bool repeats_along_row(const Layout& input) { return input.rank() > 0 && input.strides.back() == 0; }

struct MapCall {
  /// All but the addresses.
  FormulaArguments arguments;
  FormulaStorage storage;
};

/// `inputs` are broadcast to one shape.
FormulaStorage storage_of(const launch::Map& map, const std::vector<Layout>& inputs, bool reduces_one_column) {
  const auto suits_vectors = [](const Layout& input) {
    return repeats_along_row(input) ? input.sizes.back() % kVectorFloats == 0 : has_whole_runs(input, kVectorFloats);
  };
  const bool has_vectors = !reduces_one_column && inputs.front().count() > 0 && map.result.start % kVectorFloats == 0 &&
                           std::ranges::all_of(inputs, suits_vectors);
  FormulaStorage storage{.result = map.result.type, .run = has_vectors ? kVectorFloats : 1};
  for (size_t i = 0; i < inputs.size(); ++i)
    storage.inputs.push_back({map.inputs[i].type, has_vectors && repeats_along_row(inputs[i])});
  return storage;
}

/// Nothing if the inputs do not fit the result, or a kernel's arguments.
std::optional<MapCall> call_for(const launch::Map& map) {
  const bool has_rows = reads_rows(map.formula);
  const std::vector<int> reduced = reduced_values(map.formula);
  if (map.inputs.size() > kMostFormulaInputs || reduced.size() > kMostFormulaReductions) return std::nullopt;
  if (has_rows && map.result.rank() == 0) return std::nullopt;
  const Sizes columns = columns_of_values(map);
  Sizes sizes = map.result.sizes;
  if (has_rows) {
    const auto whole = std::ranges::find_if(columns, [](int64_t own) { return own != 1; });
    sizes.back() = whole == columns.end() ? 1 : *whole;
  }
  std::vector<Layout> layouts;
  for (const View& input : map.inputs) {
    if (!broadcasts_to(input.sizes, sizes)) return std::nullopt;
    layouts.push_back(input.broadcast(sizes));
  }

  MapCall call{.storage = storage_of(map, layouts,
                                     std::ranges::any_of(reduced, [&](int value) { return columns[value] == 1; }))};
  FormulaArguments& arguments = call.arguments;
  const int run = call.storage.run;
  if (has_rows) {
    arguments.columns = to_int(sizes.back());
    arguments.result_columns = to_int(map.result.sizes.back());
    arguments.team_size = team_size_for_row(sizes.back() / run);
  }
  // From here on, the layouts walk through the starts of the rows or of the runs.
  for (size_t i = 0; i < layouts.size(); ++i) {
    Layout& layout = layouts[i];
    if (map.inputs[i].count() == 0) std::ranges::fill(layout.strides, 0);
    const int last = layout.rank() - 1;
    if (has_rows) {
      arguments.inputs[i].column_stride = to_int(layout.strides.back());
      layout = layout.axes(0, last);
    } else if (run > 1) {
      layout = layout.sliced(last, 0, sizes.back() / run, run);
    }
  }
  const std::optional<Walk> walk = walk_of(layouts);
  if (!walk) return std::nullopt;
  arguments.rows = to_int(layouts.front().count());
  arguments.row_axes = walk->axes;
  call.storage.axes = compiled_axes(walk->axes);
  for (size_t i = 0; i < layouts.size(); ++i) arguments.inputs[i].strides = walk->strides[i];
  for (size_t i = 0; i < reduced.size(); ++i) arguments.reduced_columns[i] = to_int(columns[reduced[i]]);
  return call;
}

}  // namespace

bool takes(const launch::Map& map) {
  return map.result.is_dense() && has_source(map.formula, types_of(map.inputs)) && call_for(map);
}

void add_calls(const launch::Map& map, Builder& builder) {
  const auto& [inputs, result, formula] = map;
  const MapCall call = *call_for(map);
  const FormulaArguments& sizes = call.arguments;
  const bool has_rows = reads_rows(formula);
  const Kernel kernel{"formula.cuh", has_rows ? "RowsKernel<Formula>" : "ElementwiseKernel<Formula>",
                      source_of(formula, call.storage)};
  const Grid grid = has_rows ? grid_of_teams(sizes.rows, {sizes.team_size, 1})
                             : grid_of_threads(divide_up(sizes.rows, kFormulaRunsOfThread));
  builder.add(kernel, grid, [=](const Addresses& at) {
    FormulaArguments arguments = sizes;
    arguments.result = at.of(result);
    arguments.fault = at.fault;
    // A row's first elements are loaded before its length is looked at, so an empty input needs something to load.
    for (size_t i = 0; i < inputs.size(); ++i)
      arguments.inputs[i].data = inputs[i].count() > 0 ? at.of(inputs[i]) : at.fault.word;
    return arguments;
  });
}

}  // namespace tfgraft::native::cuda
