// One micro-kernel serves every matrix product and dense convolution. For a tile of 2 rows and 3 vectors, each step
// along the depth does
//
//   w0 w1 w2 = the next row of the panel
//   sums[0] += left[0][k] * (w0 w1 w2)
//   sums[1] += left[1][k] * (w0 w1 w2)
//
// so 6 multiply-adds cost 5 loads. The widest tiles do 24 for 10.
#include <utility>

#include "kernels/isa/vector.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

/// Walks through the upcoming weights, a little in each step of the inner loop.
struct Prefetcher {
  const char* next;
  int64_t step;

  TFGRAFT_INLINE void fetch() {
    __builtin_prefetch(next, 0, 2);
    next += step;
  }
};

template <int Rows, int Vectors>
struct Tile {
  Vector sums[Rows][Vectors];

  TFGRAFT_INLINE void for_each(auto visit) {
    TFGRAFT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      TFGRAFT_UNROLL
      for (Vector& sum : sums[i]) visit(sum);
    }
  }

  /// Calls `visit(sum, its place in a matrix)`.
  TFGRAFT_INLINE void for_each_place(auto* row, int64_t stride, auto visit) {
    TFGRAFT_UNROLL
    for (int i = 0; i < Rows; ++i, row += stride) {
      // Or g++ 12 keeps a counter on the stack for each place, and steps them all for every tile.
      asm("" : "+r"(row));
      TFGRAFT_UNROLL
      for (int j = 0; j < Vectors; ++j) visit(sums[i][j], row + (j * kLanes));
    }
  }

  TFGRAFT_INLINE void add(const float* corner, int64_t stride) {
    for_each_place(corner, stride, [](Vector& sum, const float* place) TFGRAFT_INLINE_LAMBDA { sum += load(place); });
  }

  TFGRAFT_INLINE void write(float* corner, int64_t stride) {
    for_each_place(corner, stride, [](Vector& sum, float* place) TFGRAFT_INLINE_LAMBDA { store(place, sum); });
  }

  /// Asks for lines that the tile needs when its sums are done.
  TFGRAFT_INLINE static void prefetch(const float* row, int64_t stride) {
    TFGRAFT_UNROLL
    for (int i = 0; i < Rows; ++i, row += stride) {
      asm("" : "+r"(row));
      TFGRAFT_UNROLL
      for (int column = 0; column < Vectors * kLanes; column += kCacheLine / sizeof(float))
        __builtin_prefetch(row + column);
    }
  }

  TFGRAFT_INLINE void step(const float* const* left, int64_t k, const float* right) {
    Vector weights[Vectors];
    TFGRAFT_UNROLL
    for (int j = 0; j < Vectors; ++j) weights[j] = load(right + (j * kLanes));
    TFGRAFT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Vector number = broadcast(left[i][k]);
      TFGRAFT_UNROLL
      for (int j = 0; j < Vectors; ++j) accumulate(sums[i][j], number, weights[j]);
    }
  }

  TFGRAFT_INLINE void add_products(const PanelProduct& product, int64_t first_row, Prefetcher& prefetcher) {
    constexpr int64_t kRowOfPanel = Vectors * kLanes;
    const float* left[Rows];
    TFGRAFT_UNROLL
    for (int i = 0; i < Rows; ++i) left[i] = product.left + product.row_offsets[first_row + i];
    const float* right = product.right;
    for (const Segment* segment = product.segments; segment < product.segments + product.segment_count; ++segment) {
      const int64_t end = segment->offset + segment->length;
      int64_t k = segment->offset;
      for (; k + 4 <= end; k += 4, right += 4 * kRowOfPanel) {
        TFGRAFT_UNROLL
        for (int ahead = 0; ahead < 4; ++ahead) {
          if (ahead % 2 == 0) prefetcher.fetch();
          step(left, k + ahead, right + (ahead * kRowOfPanel));
        }
      }
      for (; k < end; ++k, right += kRowOfPanel) step(left, k, right);
    }
  }
};

template <int Rows, int Vectors>
void multiply_tiles(const PanelProduct& product, int64_t first_row, int64_t tiles, Prefetcher& shared) {
  const bool has_low = product.clamp.low > -INFINITY;
  const bool has_high = product.clamp.high < INFINITY;
  Prefetcher prefetcher = shared;
  for (int64_t row = first_row; row < first_row + (tiles * Rows); row += Rows) {
    const int64_t stride = product.out_stride;
    Tile<Rows, Vectors> tile;
    tile.prefetch(product.out + (row * stride), stride);
    if (product.residual) tile.prefetch(product.residual + (row * stride), stride);
    tile.for_each([](Vector& sum) TFGRAFT_INLINE_LAMBDA { sum = Vector{}; });
    tile.add_products(product, row, prefetcher);
    if (product.columns < Vectors * kLanes) {
      float sums[Rows * Vectors * kLanes];
      tile.write(sums, Vectors * kLanes);
      finish_rows(product, {row, row + Rows}, sums, Vectors * kLanes);
      continue;
    }
    if (product.accumulates) tile.add(product.out + (row * stride), stride);
    if (product.bias) tile.add(product.bias, 0);
    if (product.residual) tile.add(product.residual + (row * stride), stride);
    if (has_low)
      tile.for_each([low = broadcast(product.clamp.low)](Vector& sum)
                        TFGRAFT_INLINE_LAMBDA { sum = at_least(sum, low); });
    if (has_high)
      tile.for_each([high = broadcast(product.clamp.high)](Vector& sum)
                        TFGRAFT_INLINE_LAMBDA { sum = at_most(sum, high); });
    tile.write(product.out + (row * stride), stride);
  }
  shared = prefetcher;
}

template <int Vectors, int Rows = tile_rows(Vectors)>
void multiply_tiles_of(int64_t rows, const PanelProduct& product, int64_t first_row, int64_t tiles,
                       Prefetcher& prefetcher) {
  if (rows == Rows) return multiply_tiles<Rows, Vectors>(product, first_row, tiles, prefetcher);
  if constexpr (Rows > 1) multiply_tiles_of<Vectors, Rows - 1>(rows, product, first_row, tiles, prefetcher);
}

template <int Vectors = kMostPanelVectors>
void multiply_panel(const PanelProduct& product) {
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * kLanes) return multiply_panel<Vectors - 1>(product);
  }
  // Rows are dealt evenly, since a short tile is slow: 49 rows are 4 tiles of 6 and 5 of 5.
  const int64_t tiles = (product.rows + tile_rows(Vectors) - 1) / tile_rows(Vectors);
  const int64_t rows = product.rows / tiles;
  const int64_t taller = product.rows % tiles;

  int64_t steps = 1;
  for (int64_t i = 0; i < product.segment_count; ++i) steps += tiles * (product.segments[i].length / 2);
  Prefetcher prefetcher{reinterpret_cast<const char*>(product.upcoming ? product.upcoming : product.right),
                        smaller(product.upcoming_count * static_cast<int64_t>(sizeof(float)) / steps, kCacheLine)};
  if (taller > 0) multiply_tiles_of<Vectors>(rows + 1, product, 0, taller, prefetcher);
  multiply_tiles_of<Vectors>(rows, product, taller * (rows + 1), tiles - taller, prefetcher);
}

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

void finish_rows(const PanelProduct& product, Range rows, const float* sums, int64_t padded) {
  for (int64_t row = rows.begin; row < rows.end; ++row, sums += padded) {
    for (int64_t column = 0; column < product.columns; column += kLanes) {
      const int64_t lanes = smaller(kLanes, product.columns - column);
      const int64_t at = (row * product.out_stride) + column;
      Vector sum = load(sums + column);
      if (product.accumulates) sum += load(product.out + at, lanes);
      if (product.bias) sum += load(product.bias + column, lanes);
      if (product.residual) sum += load(product.residual + at, lanes);
      store(product.out + at, clamped(sum, product.clamp), lanes);
    }
  }
}

void multiply(const PanelProduct& product) {
  if (product.rows > 0 && product.columns > 0) multiply_panel(product);
}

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
