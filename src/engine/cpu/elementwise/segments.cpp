// Reductions of rows by segment, which embedding bags and the messages of a graph network are.
#include "kernels/segments.h"

#include <algorithm>
#include <cmath>

#include "engine/cpu/launching.h"
#include "engine/system/pool.h"

namespace tfgraft::native {
namespace {

void add_row(const float* row, float* sum, int64_t columns) {
  for (int64_t i = 0; i < columns; ++i) sum[i] += row[i];
}

/// Where each segment up to the last id starts among the sorted ids, and where that one ends: [0, 0, 2] gives
/// [0, 2, 2, 3].
Sizes segment_starts(const Context& context, const View& ids, int64_t segments) {
  const int64_t count = ids.count();
  Sizes starts;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t id = context.index(ids, i);
    require(id >= 0 && id >= std::ssize(starts) - 1 && id < segments,
            "the segment ids are out of order or out of range");
    starts.resize(id + 1, i);
  }
  starts.push_back(count);
  return starts;
}

/// `entries` are the bag's among the indices.
void fill_bag(const launch::CombineBags& bags, const Context& context, int64_t segment, Range entries) {
  const int64_t columns = bags.result.sizes[1];
  float* sum = context.data<float>(bags.result) + (segment * columns);
  std::fill_n(sum, columns, 0.F);
  for (int64_t i = entries.begin; i < entries.end; ++i) {
    const int64_t index = context.index(bags.indices, i);
    require(index >= 0 && index < bags.table.sizes[0], "an index of a segment is not in its table");
    add_row(context.data<float>(bags.table) + (index * columns), sum, columns);
  }
  const auto count = static_cast<float>(entries.end - entries.begin);
  if (bags.combiner == Combiner::Sum || count == 0) return;
  const float divisor = bags.combiner == Combiner::Mean ? count : std::sqrt(count);
  for (int64_t i = 0; i < columns; ++i) sum[i] /= divisor;
}

IndexList index_list(const View& indices, int64_t step, const Context& context) {
  return {context.data(indices), indices.type == Type::Int64, step};
}

void reduce_some_columns(const launch::ReduceSegments& reduce, Range columns, const Kernels& kernels,
                         const Context& context) {
  // TensorFlow's Gather checks no index if there is nothing to copy.
  const bool gathers = reduce.rows && reduce.x.sizes[1] > 0;
  const int64_t count = reduce.ids.count();
  const int64_t stop = kernels.reduce_segments(
      {.operation = reduce.operation,
       .type = reduce.x.type,
       .count = count,
       .ids = index_list(reduce.ids, 1, context),
       .rows = gathers ? index_list(*reduce.rows, reduce.rows->strides[0], context) : IndexList(),
       .scales = reduce.scales ? context.data(*reduce.scales) : nullptr,
       .scale_step = reduce.scales ? reduce.scales->strides[0] : 0,
       .x = context.data(reduce.x),
       .x_rows = gathers ? reduce.x.sizes[0] : count,
       .result = context.data(reduce.result),
       .segments = reduce.result.sizes[0],
       .all_columns = reduce.x.sizes[1],
       .columns = columns});
  if (stop == count) return;
  if (gathers) require_index(context.index(*reduce.rows, stop * reduce.rows->strides[0]), reduce.x.sizes[0]);
  throw std::invalid_argument("a segment's id is past the last segment");
}

}  // namespace

/// Threads split the columns, since any two rows may share a segment. A cache line's columns stay together.
void add_actions(const launch::ReduceSegments& reduce, Builder& builder) {
  constexpr int64_t kLeastElementsOfPart = 1 << 15;
  const int64_t columns = reduce.x.sizes[1];
  const int64_t columns_of_line = kAlignment / reduce.x.width();
  const int64_t lines = std::max<int64_t>(divide_up(columns, columns_of_line), 1);
  const int64_t parts =
      std::min({lines, int64_t{builder.threads()}, 1 + (reduce.ids.count() * columns / kLeastElementsOfPart)});
  builder.add([=, &kernels = builder.kernels()](const Context& context) {
    const auto start_of = [&](int64_t part) { return std::min(lines * part / parts * columns_of_line, columns); };
    parallel_for(context.threads, parts, [&](int64_t part) {
      reduce_some_columns(reduce, {start_of(part), start_of(part + 1)}, kernels, context);
    });
  });
}

void add_actions(const launch::CombineBags& bags, Builder& builder) {
  const int64_t segments = bags.result.sizes[0];
  const int64_t columns = bags.result.sizes[1];
  const int64_t bytes_each =
      (1 + (bags.indices.count() / std::max<int64_t>(segments, 1))) * columns * bags.table.width();
  builder.add([=](const Context& context) {
    const Sizes starts = segment_starts(context, bags.ids, segments);
    const int64_t begun = std::ssize(starts) - 1;
    std::fill_n(context.data<float>(bags.result) + (begun * columns), (segments - begun) * columns, 0.F);
    parallel_ranges(context.threads, begun, bytes_each, [&](int64_t begin, int64_t end) {
      for (int64_t segment = begin; segment < end; ++segment)
        fill_bag(bags, context, segment, {starts[segment], starts[segment + 1]});
    });
  });
}

}  // namespace tfgraft::native
