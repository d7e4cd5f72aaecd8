#include "kernels/segments.h"

#include "kernels/isa/vector.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

TFGRAFT_INLINE int64_t index_at(const IndexList& list, int64_t i) {
  return list.is_wide ? static_cast<const int64_t*>(list.data)[i * list.step]
                      : static_cast<const int32_t*>(list.data)[i * list.step];
}

/// `combine(next, so_far)` takes two numbers or two vectors of them.
template <class Number>
int64_t combine_segments(const SegmentReduction job, Number identity, auto combine) {
  typedef Number Numbers __attribute__((vector_size(sizeof(Vector)), aligned(1), may_alias));  // NOLINT
  constexpr int64_t kNumbers = sizeof(Numbers) / sizeof(Number);
  const int64_t columns = job.columns.end - job.columns.begin;
  const Number* x = static_cast<const Number*>(job.x) + job.columns.begin;
  Number* result = static_cast<Number*>(job.result) + job.columns.begin;
  for (int64_t segment = 0; segment < job.segments; ++segment) {
    for (int64_t c = 0; c < columns; ++c) result[(segment * job.all_columns) + c] = identity;
  }
  for (int64_t i = 0; i < job.count; ++i) {
    const int64_t id = index_at(job.ids, i);
    const int64_t row = job.rows.data ? index_at(job.rows, i) : i;
    if (id >= job.segments || row < 0 || row >= job.x_rows) return i;
    if (id < 0) continue;
    const Number scale = job.scales ? static_cast<const Number*>(job.scales)[i * job.scale_step] : 1;
    const Number* from = x + (row * job.all_columns);
    Number* to = result + (id * job.all_columns);
    int64_t c = 0;
    for (; c + kNumbers <= columns; c += kNumbers) {
      auto* so_far = reinterpret_cast<Numbers*>(to + c);
      *so_far = combine(*reinterpret_cast<const Numbers*>(from + c) * scale, *so_far);
    }
    for (; c < columns; ++c) to[c] = combine(from[c] * scale, to[c]);
  }
  return job.count;
}

template <class Number>
int64_t reduce_segments_of(const SegmentReduction& job, Number lowest, Number highest) {
  // As in TensorFlow, a later number takes the place of a NaN.
  switch (job.operation) {
    case Operation::Max:
      return combine_segments(job, lowest, [](auto next, auto so_far) { return next < so_far ? so_far : next; });
    case Operation::Min:
      return combine_segments(job, highest, [](auto next, auto so_far) { return so_far < next ? so_far : next; });
    case Operation::Prod: return combine_segments<Number>(job, 1, [](auto a, auto b) { return a * b; });
    default: return combine_segments<Number>(job, 0, [](auto a, auto b) { return a + b; });
  }
}

}  // namespace

int64_t reduce_segments(const SegmentReduction& job) {
  switch (job.type) {
    case Type::Float32: return reduce_segments_of<float>(job, -__FLT_MAX__, __FLT_MAX__);
    case Type::Float64: return reduce_segments_of<double>(job, -__DBL_MAX__, __DBL_MAX__);
    case Type::Int32: return reduce_segments_of<int32_t>(job, INT32_MIN, INT32_MAX);
    default: return reduce_segments_of<int64_t>(job, INT64_MIN, INT64_MAX);
  }
}

}  // namespace tfgraft::native::TFGRAFT_ISA
