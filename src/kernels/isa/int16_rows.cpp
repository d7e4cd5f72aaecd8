// The left operand of a product in int16: each row is scaled to one L2 norm, and rounded.
#include "kernels/isa/tiles.h"
#include "program/narrow_weights.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

/// Their sums of squares do not wait for each other, and they share the loads of the factors.
constexpr int kRowsTogether = 4;
/// Outside these, squares vanish or overflow.
constexpr float kLeastSquares = 1e-28F;
constexpr float kMostSquares = 1e36F;

/// Calls `visit(offset in a row, position along the depth, lanes)` for each vector of the segments.
TFGRAFT_INLINE void for_each_vector_of(const RowRounding& rounding, auto visit) {
  int64_t position = 0;
  for (int64_t i = 0; i < rounding.segment_count; ++i) {
    const Segment segment = rounding.segments[i];
    for_each_vector(segment.length, [&](int64_t first, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
      visit(segment.offset + first, position + first, lanes);
    });
    position += segment.length;
  }
}

/// The scale of a row whose squares say nothing.
float scale_without_norm(const RowRounding& rounding, const float* row) {
  IntVector are_nonzero{};
  for_each_vector_of(rounding, [&](int64_t offset, int64_t position, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
    are_nonzero |= load(row + offset, lanes) * load(rounding.factors + position, lanes) != 0;
  });
  return sum_of_lanes(to_floats(are_nonzero)) == 0 ? 0 : NAN;
}

void multiply_row(const PanelProduct& product, int64_t row, const float* factors) {
  const int64_t padded = (product.columns + kLanes - 1) / kLanes * kLanes;
  const float* left = product.left + product.row_offsets[row];
  float sums[kMostPanelVectors * kLanes] = {};
  int64_t position = 0;
  for (const Segment* segment = product.segments; segment < product.segments + product.segment_count; ++segment) {
    for (int64_t k = segment->offset; k < segment->offset + segment->length; ++k, ++position) {
      for (int64_t column = 0; column < padded; column += kLanes) {
        const auto pairs = reinterpret_cast<BitVector>(load(product.right + (position / 2 * padded) + column));
        const IntVector integers = reinterpret_cast<IntVector>(position % 2 == 0 ? pairs << 16 : pairs) >> 16;
        const Vector weights = to_floats(integers) * load(product.column_scales + column) * factors[position];
        store(sums + column, multiply_add(broadcast(left[k]), weights, load(sums + column)));
      }
    }
  }
  finish_rows(product, {row, row + 1}, sums, padded);
}

}  // namespace

void round_to_int16(const RowRounding& given) {
  // A copy, which no store can change, stays in registers.
  const RowRounding rounding = given;
  for (int64_t first = 0; first < rounding.rows; first += kRowsTogether) {
    // The last row fills up the last group.
    int64_t rows[kRowsTogether];
    const float* in[kRowsTogether];
    TFGRAFT_UNROLL
    for (int i = 0; i < kRowsTogether; ++i) {
      rows[i] = smaller(first + i, rounding.rows - 1);
      in[i] = rounding.left + rounding.row_offsets[rows[i]];
    }
    const auto for_each_number = [&](auto visit) TFGRAFT_INLINE_LAMBDA {
      for_each_vector_of(rounding, [&](int64_t offset, int64_t position, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
        const Vector factors = load(rounding.factors + position, lanes);
        TFGRAFT_UNROLL
        for (int i = 0; i < kRowsTogether; ++i) visit(i, position, load(in[i] + offset, lanes) * factors);
      });
    };
    Vector squares[kRowsTogether] = {};
    for_each_number([&](int i, int64_t /*position*/, Vector x)
                        TFGRAFT_INLINE_LAMBDA { squares[i] = multiply_add(x, x, squares[i]); });
    Vector inverses[kRowsTogether];
    TFGRAFT_UNROLL
    for (int i = 0; i < kRowsTogether; ++i) {
      const float total = sum_of_lanes(squares[i]);
      const bool has_norm = total >= kLeastSquares && total <= kMostSquares;
      const float scale = __builtin_sqrtf(total) * (1.F / kInt16DataNorm);
      rounding.scales[rows[i]] = has_norm ? scale : scale_without_norm(given, in[i]);
      inverses[i] = broadcast(has_norm ? 1 / scale : 0);
    }
    for_each_number([&](int i, int64_t position, Vector x) TFGRAFT_INLINE_LAMBDA {
      store_shorts(rounding.out + (rows[i] * rounding.out_stride) + position, x, inverses[i]);
    });
  }
}

void multiply_unrounded(const PanelProduct& product, const float* factors) {
  for (int64_t row = 0; row < product.rows; ++row) {
    if (__builtin_isnan(product.row_scales[row])) multiply_row(product, row, factors);
  }
}

}  // namespace tfgraft::native::TFGRAFT_ISA
