// Products of floats, and the packing of their right operands.
#include <utility>

#include "kernels/isa/tiles.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

struct FloatStep {
  static constexpr bool kSumsIntegers = false;
  static constexpr int rows(int vectors) { return tile_rows(vectors); }
  TFGRAFT_INLINE static Vector repeat(const float* number) { return broadcast(*number); }
  TFGRAFT_INLINE static void add(Vector& sum, Vector a, Vector b) { accumulate(sum, a, b); }
};

/// The lanes of `a` and `b` in turn, from their first halves or from their second.
template <int Half, int... Lane>
TFGRAFT_INLINE Vector zipped(Vector a, Vector b, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, ((Half * kLanes / 2) + (Lane / 2) + (Lane % 2 * kLanes))...);
}

/// Each round is a perfect shuffle of the square's numbers. With 2 lanes, [a b] [c d] become [a c] [b d].
TFGRAFT_INLINE void transpose(Vector (&square)[kLanes]) {
  TFGRAFT_UNROLL
  for (int round = 1; round < kLanes; round *= 2) {
    Vector next[kLanes];
    TFGRAFT_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = zipped<0>(square[i], square[i + (kLanes / 2)], std::make_integer_sequence<int, kLanes>());
      next[(2 * i) + 1] = zipped<1>(square[i], square[i + (kLanes / 2)], std::make_integer_sequence<int, kLanes>());
    }
    TFGRAFT_UNROLL
    for (int i = 0; i < kLanes; ++i) square[i] = next[i];
  }
}

/// For a matrix whose columns are runs, and `rows` that are a multiple of the lanes.
void pack_transposed(MatrixView matrix, int64_t rows, int64_t columns, int64_t padded, float* out) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      Vector square[kLanes];
      TFGRAFT_UNROLL
      for (int i = 0; i < kLanes; ++i)
        square[i] = column + i < columns ? load(matrix.data + ((column + i) * matrix.column_stride) + row) : Vector{};
      transpose(square);
      TFGRAFT_UNROLL
      for (int i = 0; i < kLanes; ++i) store(out + ((row + i) * padded) + column, square[i]);
    }
  }
}

}  // namespace

void multiply(const PanelProduct& product) { multiply_panel<FloatStep>(product); }

int64_t multiply_in_registers(int64_t rounds) {
  // Enough to hide the latency of each. The compiler can neither know nor drop what is volatile.
  constexpr int kSums = 12;
  volatile float unknown = 0;
  const Vector factor = broadcast(unknown);
  Vector sums[kSums];
  for (Vector& sum : sums) sum = broadcast(unknown);
  for (int64_t round = 0; round < rounds; ++round) {
    TFGRAFT_UNROLL
    for (Vector& sum : sums) sum = multiply_add(sum, factor, factor);
  }
  Vector total{};
  TFGRAFT_UNROLL
  for (const Vector& sum : sums) total += sum;
  for (int lane = 0; lane < kLanes; ++lane) unknown = total[lane];
  return rounds * kSums * kLanes;
}

void pack(MatrixView matrix, int64_t rows, int64_t columns, float* out) {
  const int64_t padded = (columns + kLanes - 1) / kLanes * kLanes;
  if (matrix.column_stride == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; column += kLanes)
        store(out + (row * padded) + column,
              load(matrix.data + (row * matrix.row_stride) + column, smaller(kLanes, columns - column)));
    }
    return;
  }
  const int64_t in_squares = matrix.row_stride == 1 ? rows - (rows % kLanes) : 0;
  pack_transposed(matrix, in_squares, columns, padded, out);
  for (int64_t row = in_squares; row < rows; ++row) store(out + ((row + 1) * padded) - kLanes, Vector{});
  // A few rows at a time, so that both sides stay in the first cache.
  constexpr int64_t kRowsAtOnce = 32;
  for (int64_t first = in_squares; first < rows; first += kRowsAtOnce) {
    const int64_t end = smaller(first + kRowsAtOnce, rows);
    for (int64_t column = 0; column < columns; ++column) {
      const float* from = matrix.data + (column * matrix.column_stride);
      for (int64_t row = first; row < end; ++row) out[(row * padded) + column] = from[row * matrix.row_stride];
    }
  }
}

}  // namespace tfgraft::native::TFGRAFT_ISA
