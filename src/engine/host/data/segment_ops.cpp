// Reductions of rows by sorted segment ids.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/host/data/families.h"
#include "engine/host/tensors.h"

namespace tfgraft::native {
namespace {

enum class SegmentReduction : uint8_t { Sum, Mean, SqrtN, Product, Maximum, Minimum };

SegmentReduction segment_reduction_of(std::string_view op) {
  const auto mentions = [&](std::string_view word) { return op.find(word) != std::string_view::npos; };
  if (mentions("Mean")) return SegmentReduction::Mean;
  if (mentions("SqrtN")) return SegmentReduction::SqrtN;
  if (mentions("Prod")) return SegmentReduction::Product;
  if (mentions("Max")) return SegmentReduction::Maximum;
  return mentions("Min") ? SegmentReduction::Minimum : SegmentReduction::Sum;
}

/// Reduces these rows of `data`, of which there is at least one, into `out`.
template <class Number>
void reduce_segment(SegmentReduction reduction, const Number* data, std::span<const int64_t> rows, int64_t length,
                    Number* out) {
  std::copy_n(data + (rows.front() * length), length, out);
  const auto fold = [&](auto combine) {
    for (const int64_t row : rows.subspan(1)) combine_row(out, data + (row * length), length, combine);
  };
  if (reduction == SegmentReduction::Product) return fold(std::multiplies());
  // A NaN on either side is the answer.
  if (reduction == SegmentReduction::Maximum)
    return fold([](Number a, Number b) { return b > a || std::isnan(b) ? b : a; });
  if (reduction == SegmentReduction::Minimum)
    return fold([](Number a, Number b) { return b < a || std::isnan(b) ? b : a; });
  fold(std::plus());
  if (reduction == SegmentReduction::Sum) return;
  const auto count = static_cast<double>(rows.size());
  const auto divisor = static_cast<Number>(reduction == SegmentReduction::Mean ? count : std::sqrt(count));
  for (Number& sum : std::span(out, length)) sum /= divisor;
}

/// Row `rows[i]` of `data` belongs to segment `ids[i]`. Without a count, the segments end with the last id.
HostTensor reduce_segments(SegmentReduction reduction, const HostTensor& data, const Sizes& rows, const Sizes& ids,
                           std::optional<int64_t> count, Workers threads) {
  require(rows.size() == ids.size(), "there must be one segment id for each row");
  require(ids.empty() || ids.front() >= 0, "segment ids must be >= 0");
  require(std::ranges::is_sorted(ids), "segment ids are not increasing");
  require(ids.empty() || ids.back() < count.value_or(INT64_MAX), "segment ids must be < num_segments");
  const int64_t used = ids.empty() ? 0 : ids.back() + 1;
  HostTensor result = HostTensor::allocate(data.type, requested(joined({{count.value_or(used)}, sizes_from(data, 1)})));
  if (result.count() == 0) return result;

  const int64_t segments = result.sizes.front();
  const int64_t length = row_length_from(data, 1);
  const int64_t bytes_each = length * data.width() * (1 + (std::ssize(ids) / segments));
  with_number(data.type, [&]<class Number>(Number) {
    const Number* from = data.elements<Number>().data();
    Number* to = result.elements<Number>().data();
    parallel_ranges(threads, segments, bytes_each, [&](int64_t begin, int64_t end) {
      size_t next = std::ranges::lower_bound(ids, begin) - ids.begin();
      for (int64_t segment = begin; segment < end; ++segment) {
        const size_t first = next;
        while (next < ids.size() && ids[next] == segment) ++next;
        if (next == first) {
          std::fill_n(to + (segment * length), length, reduction == SegmentReduction::Product ? 1 : 0);
        } else {
          reduce_segment(reduction, from, std::span(rows).subspan(first, next - first), length,
                         to + (segment * length));
        }
      }
    });
  });
  return result;
}

HostKernel prepare_segments(const HostNode& node) {
  require_types(node, Elements::Numbers);
  return [reduction = segment_reduction_of(node.op)](HostCall& call) -> HostTensors {
    const HostTensor& data = call.input(0);
    const Sizes ids = vector_of_integers(call.input(1), "segment_ids");
    require(data.rank() >= 1 && data.sizes.front() == std::ssize(ids), "there must be one segment id for each row");
    Sizes rows(ids.size());
    std::iota(rows.begin(), rows.end(), 0);
    return {reduce_segments(reduction, data, rows, ids, std::nullopt, call.threads)};
  };
}

HostKernel prepare_sparse_segments(const HostNode& node) {
  require_types(node, Elements::Numbers);
  return [reduction = segment_reduction_of(node.op)](HostCall& call) -> HostTensors {
    const HostTensor& data = call.input(0);
    require(data.rank() >= 1, "the data must have at least one axis");
    const Sizes rows = vector_of_integers(call.input(1), "indices");
    for (const int64_t row : rows) require_within(row, data.sizes.front(), "index");
    std::optional<int64_t> count;
    if (call.inputs.size() > 3) count = scalar_integer(call.input(3), "num_segments");
    return {
        reduce_segments(reduction, data, rows, vector_of_integers(call.input(2), "segment_ids"), count, call.threads)};
  };
}

}  // namespace

std::vector<HostOp> segment_ops() {
  return {
      {"SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin", prepare_segments, for_every_output},
      {"SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", prepare_sparse_segments, for_every_output},
      {"SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments",
       prepare_sparse_segments},
  };
}

}  // namespace tfgraft::native
