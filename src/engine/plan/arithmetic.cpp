// Formulas, the steps that combine elements along axes, and quantisation.
#include <algorithm>

#include "engine/plan/step_planning.h"

namespace tfgraft::native {
namespace {

/// `values` has the sizes of the formula's values so far.
Sizes result_sizes(const Instruction& instruction, const std::vector<Sizes>& values) {
  Sizes sizes;
  for (int i = 0; i < operand_count(instruction.operation); ++i) {
    const Sizes& own = values[instruction.operands.at(i)];
    require(i == 0 || instruction.shape_rule != ShapeRule::Equal || own == sizes, "the shapes differ");
    require(i == 0 || instruction.shape_rule != ShapeRule::Bias || (!sizes.empty() && own == Sizes{sizes.back()}),
            "a vector is not as long as the last axis");
    sizes = broadcast_sizes(sizes, own);
  }
  require(!reads_whole_rows(instruction.operation) || !sizes.empty(), "a scalar has no last axis");
  if (reduces(instruction.operation)) sizes.back() = 1;
  return sizes;
}

void require_number_type(Type type) {
  require(type == Type::Float32 || type == Type::Int32 || type == Type::Int64, "the step is not for this type");
}

/// The run of neighbouring axes to reduce that has the most elements. An axis of size 1 may join any run. Nothing if
/// all that are to be reduced have a size of 1.
std::optional<std::pair<int, int>> largest_run(const Sizes& sizes, const std::vector<bool>& is_reduced) {
  std::optional<std::pair<int, int>> best;
  int64_t most = -1;
  for (int begin = 0; begin < std::ssize(sizes); ++begin) {
    if (!is_reduced[begin] || sizes[begin] == 1) continue;
    int end = begin;
    while (end < std::ssize(sizes) && (is_reduced[end] || sizes[end] == 1)) ++end;
    const int64_t count = count_of(part_of(sizes, begin, end));
    if (count > most) best = {begin, end};
    most = std::max(most, count);
  }
  return best;
}

/// Reduces the axes [begin, end) to sizes of 1.
View reduce_neighbours(Operation operation, const View& x, int begin, int end, Planner& planner) {
  Sizes sizes = x.sizes;
  std::fill(sizes.begin() + begin, sizes.begin() + end, 1);
  const View result = planner.allocate(x.type, sizes);
  const View columns = around_axes(x, begin, end);
  if (result.count() > 0)
    planner.add(launch::Reduce{columns, result.reshaped({columns.sizes[0], columns.sizes[2]}), operation});
  return result;
}

}  // namespace

Views plan(const step::Elementwise& step, Planner& planner) {
  require(!step.formula.empty() && !step.inputs.empty(), "a formula computes nothing");
  require_ordered(step.formula, step.inputs.size());
  Views inputs;
  std::vector<Sizes> sizes;
  for (const ValueId input : step.inputs) sizes.push_back(inputs.emplace_back(planner.dense(input)).sizes);
  for (const Instruction& instruction : step.formula) sizes.push_back(result_sizes(instruction, sizes));
  const View result = planner.allocate(step.formula.back().type, sizes.back());
  if (result.count() > 0) planner.add(launch::Map{std::move(inputs), result, step.formula});
  return {result};
}

/// Axes that are not neighbours are reduced run by run, so nothing is transposed. A group norm takes [n, h, w, groups,
/// 4] to [n, 1, 1, groups, 4] first, and that leaves little.
Views plan(const step::Reduce& step, Planner& planner) {
  View x = planner.dense(step.x);
  std::vector<bool> is_reduced(x.rank());
  const Sizes axes = planner.ints(step.axes);
  for (const int64_t each : axes) {
    require(!is_reduced[axis_of(each, x.rank())], "an axis is reduced twice");
    is_reduced[axis_of(each, x.rank())] = true;
  }
  if (axes.empty()) return {x};
  require(x.type != Type::UInt8 && (x.type == Type::Float32 || step.operation != Operation::Mean),
          "the step is not for this type");
  Sizes sizes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!is_reduced[axis] || step.keeps_axes) sizes.push_back(is_reduced[axis] ? 1 : x.sizes[axis]);
  }
  while (const auto run = largest_run(x.sizes, is_reduced))
    x = reduce_neighbours(step.operation, x, run->first, run->second, planner);
  return {x.reshaped(sizes)};
}

Views plan(const step::ArgExtreme& step, Planner& planner) {
  const View x = planner.dense(step.x);
  const int axis = axis_of(planner.integer(step.axis), x.rank());
  require(x.sizes[axis] > 0, "the axis is empty");
  require_number_type(x.type);
  require(step.type == Type::Int32 || step.type == Type::Int64, "the step is not for this type");
  const View result = planner.allocate(step.type, x.at(axis, 0).sizes);
  const View columns = around_axes(x, axis, axis + 1);
  planner.add(launch::FindExtreme{columns, result.reshaped({columns.sizes[0], columns.sizes[2]}), step.finds_largest});
  return {result};
}

Views plan(const step::TopK& step, Planner& planner) {
  const View x = planner.floats(step.x);
  require(x.rank() >= 1 && planner.view(step.k.value).rank() == 0, "the input must have an axis, and k must have none");
  const int64_t k = planner.integer(step.k);
  const int64_t length = x.sizes.back();
  require(k >= 0 && k <= length, "k must be between 0 and the number of columns");
  require(is_index(step.type), "the step is not for this type");
  const int last = x.rank() - 1;
  const View values = planner.allocate(Type::Float32, joined({part_of(x.sizes, 0, last), {k}}));
  const View columns = planner.allocate(step.type, values.sizes);
  if (values.count() > 0)
    planner.add(
        launch::SelectTop{as_matrix(x, last), as_matrix(values, last), as_matrix(columns, last), step.is_sorted});
  return {values, columns};
}

Views plan(const step::Cumsum& step, Planner& planner) {
  const View x = planner.dense(step.x);
  const int axis = axis_of(planner.integer(step.axis), x.rank());
  require_number_type(x.type);
  const View result = planner.allocate(x.type, x.sizes);
  planner.add(launch::Scan{around_axes(x, axis, axis + 1), around_axes(result, axis, axis + 1), step.is_exclusive,
                           step.is_reversed});
  return {result};
}

Views plan(const step::Quantize& step, Planner& planner) {
  const View floats = planner.floats(step.x);
  const View bytes = planner.allocate(Type::UInt8, floats.sizes);
  if (bytes.count() > 0)
    planner.add(launch::Requantize{floats, bytes, step.quantization, planner.watch(step.trusted_range)});
  return {bytes};
}

Views plan(const step::Dequantize& step, Planner& planner) {
  const View bytes = planner.dense(step.x);
  require(bytes.type == Type::UInt8, "the input is not bytes");
  const View floats = planner.allocate(Type::Float32, bytes.sizes);
  if (floats.count() > 0) planner.add(launch::Requantize{bytes, floats, step.quantization});
  return {floats};
}

}  // namespace tfgraft::native
