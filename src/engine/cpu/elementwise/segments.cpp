// Reductions of rows by segment, which embedding bags and the messages of a graph network are.
#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/cpu/launching.h"
#include "engine/cpu/system/pool.h"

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

/// Checks the ids and the rows once for all threads. Returns each id, and the row of x that goes to it.
std::vector<std::pair<int64_t, int64_t>> checked_edges(const launch::ReduceSegments& reduce, const Context& context) {
  std::vector<std::pair<int64_t, int64_t>> edges(reduce.ids.count());
  // TensorFlow's Gather checks no index if there is nothing to copy.
  const bool gathers = reduce.rows && reduce.x.sizes[1] > 0;
  for (int64_t i = 0; i < std::ssize(edges); ++i) {
    edges[i] = {context.index(reduce.ids, i), gathers ? context.index(*reduce.rows, i * reduce.rows->strides[0]) : i};
    if (gathers) require_index(edges[i].second, reduce.x.sizes[0]);
    require(edges[i].first < reduce.result.sizes[0], "a segment's id is past the last segment");
  }
  return edges;
}

/// Threads split the columns, since any two rows may share a segment. A cache line's columns stay together.
template <class Number>
void reduce_segments(const launch::ReduceSegments& reduce, const Context& context, Number identity, auto combine) {
  constexpr int64_t kColumnsOfLine = kAlignment / sizeof(Number);
  const std::vector<std::pair<int64_t, int64_t>> edges = checked_edges(reduce, context);
  const int64_t columns = reduce.x.sizes[1];
  const Number* x = context.data<Number>(reduce.x);
  const Number* scales = reduce.scales ? context.data<Number>(*reduce.scales) : nullptr;
  const int64_t scale_step = reduce.scales ? reduce.scales->strides[0] : 0;
  Number* result = context.data<Number>(reduce.result);
  const int64_t lines = divide_up(columns, kColumnsOfLine);
  constexpr int64_t kLeastElementsOfPart = 1 << 15;
  const int64_t parts =
      std::min({lines, int64_t{context.threads.count}, 1 + (std::ssize(edges) * columns / kLeastElementsOfPart)});
  parallel_for(context.threads, parts, [&](int64_t part) {
    const int64_t begin = lines * part / parts * kColumnsOfLine;
    const int64_t count = std::min(lines * (part + 1) / parts * kColumnsOfLine, columns) - begin;
    for (int64_t segment = 0; segment < reduce.result.sizes[0]; ++segment)
      std::fill_n(result + (segment * columns) + begin, count, identity);
    for (int64_t i = 0; i < std::ssize(edges); ++i) {
      if (edges[i].first < 0) continue;
      const Number* __restrict from = x + (edges[i].second * columns) + begin;
      Number* __restrict to = result + (edges[i].first * columns) + begin;
      const Number scale = scales ? scales[i * scale_step] : 1;
      for (int64_t column = 0; column < count; ++column) to[column] = combine(from[column] * scale, to[column]);
    }
  });
}

template <class Number>
void reduce_segments_of(const launch::ReduceSegments& reduce, const Context& context) {
  using Limits = std::numeric_limits<Number>;
  // As in TensorFlow, a later number takes the place of a NaN.
  const auto larger = [](Number next, Number so_far) { return next < so_far ? so_far : next; };
  const auto smaller = [](Number next, Number so_far) { return so_far < next ? so_far : next; };
  switch (reduce.operation) {
    case Operation::Max: return reduce_segments<Number>(reduce, context, Limits::lowest(), larger);
    case Operation::Min: return reduce_segments<Number>(reduce, context, Limits::max(), smaller);
    case Operation::Prod: return reduce_segments<Number>(reduce, context, 1, std::multiplies<Number>());
    default: return reduce_segments<Number>(reduce, context, 0, std::plus<Number>());
  }
}

}  // namespace

void add_actions(const launch::ReduceSegments& reduce, Builder& builder) {
  auto run = reduce.x.type == Type::Float32 ? reduce_segments_of<float> : reduce_segments_of<double>;
  if (is_index(reduce.x.type))
    run = reduce.x.type == Type::Int32 ? reduce_segments_of<int32_t> : reduce_segments_of<int64_t>;
  builder.add([=](const Context& context) { run(reduce, context); });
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
