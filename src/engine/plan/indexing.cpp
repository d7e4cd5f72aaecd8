// Steps that read or make indices.
#include "engine/plan/step_planning.h"

namespace tfgraft::native {
namespace {

int64_t segment_count(SizeOperand count, const Planner& planner) {
  require(planner.view(count.value).rank() == 0, "the number of segments is not a scalar");
  return planner.integer(count);
}

}  // namespace

Views plan(const step::Gather& step, Planner& planner) {
  const View table = planner.dense(step.table);
  const View indices = planner.indices(step.indices);
  const int axis = axis_of(step.axis ? planner.integer(*step.axis) : 0, table.rank());
  const View result = planner.allocate(
      table.type, joined({part_of(table.sizes, 0, axis), indices.sizes, part_of(table.sizes, axis + 1, table.rank())}));
  // TensorFlow checks no index if there is nothing to copy.
  if (result.count() == 0) return {result};
  planner.add(launch::Gather{around_axes(table, axis, axis + 1), indices.reshaped({indices.count()}),
                             around_axes(result, axis, axis + indices.rank())});
  return {result};
}

Views plan(const step::Range& step, Planner& planner) {
  const int64_t start = planner.integer(step.start);
  const int64_t limit = planner.integer(step.limit);
  const int64_t delta = planner.integer(step.delta);
  require(delta != 0 && (delta > 0 ? start <= limit : start >= limit), "the range does not lead to its limit");
  // Unsigned, since the distance may be past the largest int64.
  const auto distance = static_cast<uint64_t>(delta > 0 ? limit - start : start - limit);
  const auto stride = static_cast<uint64_t>(delta > 0 ? delta : -delta);
  const auto count = static_cast<int64_t>((distance / stride) + (distance % stride == 0 ? 0 : 1));
  const View result = planner.allocate(planner.view(step.start.value).type, {count});
  planner.add(launch::Iota{result, start, delta});
  return {result};
}

Views plan(const step::OneHot& step, Planner& planner) {
  const View indices = planner.indices(step.indices);
  const View on = planner.dense(step.on).reshaped({});
  const View off = planner.dense(step.off).reshaped({});
  const int axis = axis_of(step.axis, indices.rank() + 1);
  const View result = planner.allocate(on.type, joined({part_of(indices.sizes, 0, axis),
                                                        {planner.integer(step.depth)},
                                                        part_of(indices.sizes, axis, indices.rank())}));
  planner.add_copy(off.with(off.broadcast(result.sizes)), result);
  planner.add(launch::ScatterScalar{as_matrix(indices, axis), on, around_axes(result, axis, axis + 1)});
  return {result};
}

Views plan(const step::ReverseSequence& step, Planner& planner) {
  constexpr int kMostAxes = 5;
  const View x = planner.dense(step.x);
  const View lengths = planner.indices(step.lengths);
  require(std::min(step.row_axis, step.step_axis) >= 0 && step.row_axis != step.step_axis &&
              std::max(step.row_axis, step.step_axis) < x.rank() && x.rank() <= kMostAxes,
          "the axes do not fit the input");
  require(lengths.sizes == Sizes{x.sizes[step.row_axis]}, "there is not one length for each row");
  const View result = planner.allocate(x.type, x.sizes);
  planner.add(launch::ReverseSteps{x, lengths, result, step.row_axis, step.step_axis});
  return {result};
}

Views plan(const step::SegmentReduce& step, Planner& planner) {
  const View x = planner.dense(step.x);
  require(is_index(x.type) || x.type == Type::Float32 || x.type == Type::Float64, "the step is not for this type");
  const View ids = planner.indices(step.ids);
  const int64_t segments = segment_count(step.segment_count, planner);
  launch::ReduceSegments reduce{.ids = ids.reshaped({ids.count()}), .operation = step.operation};
  Sizes data_sizes = x.sizes;
  if (step.rows) {
    const View rows = planner.indices(*step.rows);
    require(x.rank() == 2 && rows.rank() == 1 && ids.rank() == 1, "an input has the wrong rank");
    data_sizes[0] = rows.count();
    if (step.scales) {
      const View scales = planner.floats(*step.scales, 2);
      require(x.type == Type::Float32 && scales.sizes[1] == 1, "the scales are not a column");
      data_sizes = broadcast_sizes(data_sizes, scales.sizes);
      reduce.scales = scales.with(scales.at(1, 0).broadcast({data_sizes[0]}));
    }
    reduce.rows = rows.with(rows.broadcast({data_sizes[0]}));
  }
  require(ids.rank() <= x.rank() && part_of(data_sizes, 0, ids.rank()) == ids.sizes, "the ids do not fit the data");
  const View result = planner.allocate(x.type, joined({{segments}, part_of(x.sizes, ids.rank(), x.rank())}));
  reduce.x = as_matrix(x, ids.rank());
  reduce.result = as_matrix(result, 1);
  planner.add(std::move(reduce));
  return {result};
}

Views plan(const step::EmbeddingBags& step, Planner& planner) {
  const View table = planner.floats(step.table);
  const View indices = planner.indices(step.indices);
  const View ids = planner.indices(step.ids);
  const int64_t segments = segment_count(step.segment_count, planner);
  require(table.rank() > 0 && indices.rank() == 1 && ids.sizes == indices.sizes, "the ids do not fit the indices");
  const View result = planner.allocate(Type::Float32, joined({{segments}, part_of(table.sizes, 1, table.rank())}));
  planner.add(launch::CombineBags{as_matrix(table, 1), indices, ids, as_matrix(result, 1), step.combiner});
  return {result};
}

}  // namespace tfgraft::native
