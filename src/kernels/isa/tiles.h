// One micro-kernel serves every matrix product and dense convolution. For a tile of 2 rows and 3 vectors, each step
// along the depth does
//
//   w0 w1 w2 = the next row of the panel
//   sums[0] += left[0][k] * (w0 w1 w2)
//   sums[1] += left[1][k] * (w0 w1 w2)
//
// so 6 multiply-adds cost 5 loads. The widest tiles do 24 for 10.
//
// A number type plugs in as a `Step`, whose operands take four bytes each, as a float does:
//
//   static Vector repeat(const float* number);              in every lane
//   static void add(Vector& sum, Vector a, Vector b);       adds their product
//   static constexpr int rows(int vectors);                 of a tile
//   static constexpr bool kSumsIntegers;                    the sums are int32, and take the product's scales
#pragma once

#include "kernels/isa/bytes.h"

namespace tfgraft::native::TFGRAFT_ISA {

/// All that follows a product's sums, for any number of columns. `sums` has rows of `padded` numbers.
[[gnu::noinline]] inline void finish_rows(const PanelProduct& product, Range rows, const float* sums, int64_t padded) {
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

/// Walks through the upcoming weights, a little in each step of the inner loop.
struct Prefetcher {
  const char* next;
  int64_t step;

  TFGRAFT_INLINE void fetch() {
    __builtin_prefetch(next, 0, 2);
    next += step;
  }
};

template <class Step, int Rows, int Vectors>
struct Tile {
  Vector sums[Rows][Vectors];

  TFGRAFT_INLINE void for_each(auto visit) {
    TFGRAFT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      TFGRAFT_UNROLL
      for (Vector& sum : sums[i]) visit(sum);
    }
  }

  /// Calls `visit(sum, its place in a matrix, its lanes)`.
  TFGRAFT_INLINE void for_each_place(auto* row, int64_t stride, int64_t last_lanes, auto visit) {
    TFGRAFT_UNROLL
    for (int i = 0; i < Rows; ++i, row += stride) {
      // Or g++ 12 keeps a counter on the stack for each place, and steps them all for every tile.
      asm("" : "+r"(row));
      TFGRAFT_UNROLL
      for (int j = 0; j < Vectors; ++j) visit(sums[i][j], row + (j * kLanes), j < Vectors - 1 ? kLanes : last_lanes);
    }
  }

  TFGRAFT_INLINE void add(const float* corner, int64_t stride, int64_t last_lanes) {
    for_each_place(corner, stride, last_lanes,
                   [](Vector& sum, const float* place, int64_t lanes)
                       TFGRAFT_INLINE_LAMBDA { sum += load(place, lanes); });
  }

  TFGRAFT_INLINE void write(float* corner, int64_t stride, int64_t last_lanes) {
    for_each_place(corner, stride, last_lanes,
                   [](Vector& sum, float* place, int64_t lanes) TFGRAFT_INLINE_LAMBDA { store(place, sum, lanes); });
  }

  /// From integers to the numbers that they stand for.
  TFGRAFT_INLINE void scale(const float* row_scales, const float* column_scales) {
    TFGRAFT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      TFGRAFT_UNROLL
      for (int j = 0; j < Vectors; ++j)
        sums[i][j] =
            to_floats(reinterpret_cast<IntVector>(sums[i][j])) * load(column_scales + (j * kLanes)) * row_scales[i];
    }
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
      const Vector number = Step::repeat(left[i] + k);
      TFGRAFT_UNROLL
      for (int j = 0; j < Vectors; ++j) Step::add(sums[i][j], number, weights[j]);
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

template <class Step, int Rows, int Vectors>
void multiply_tiles(const PanelProduct& product, int64_t first_row, int64_t tiles, Prefetcher& shared) {
  const bool has_low = product.clamp.low > -INFINITY;
  const bool has_high = product.clamp.high < INFINITY;
  const int64_t last_lanes = kMasksLanes ? product.columns - ((Vectors - 1) * kLanes) : kLanes;
  Prefetcher prefetcher = shared;
  for (int64_t row = first_row; row < first_row + (tiles * Rows); row += Rows) {
    const int64_t stride = product.out_stride;
    Tile<Step, Rows, Vectors> tile;
    tile.prefetch(product.out + (row * stride), stride);
    if (product.residual) tile.prefetch(product.residual + (row * stride), stride);
    tile.for_each([](Vector& sum) TFGRAFT_INLINE_LAMBDA { sum = Vector{}; });
    tile.add_products(product, row, prefetcher);
    if constexpr (Step::kSumsIntegers) tile.scale(product.row_scales + row, product.column_scales);
    if (!kMasksLanes && product.columns < Vectors * kLanes) {
      float sums[Rows * Vectors * kLanes];
      tile.write(sums, Vectors * kLanes, kLanes);
      finish_rows(product, {row, row + Rows}, sums, Vectors * kLanes);
      continue;
    }
    if (product.accumulates) tile.add(product.out + (row * stride), stride, last_lanes);
    if (product.bias) tile.add(product.bias, 0, last_lanes);
    if (product.residual) tile.add(product.residual + (row * stride), stride, last_lanes);
    if (has_low)
      tile.for_each([low = broadcast(product.clamp.low)](Vector& sum)
                        TFGRAFT_INLINE_LAMBDA { sum = at_least(sum, low); });
    if (has_high)
      tile.for_each([high = broadcast(product.clamp.high)](Vector& sum)
                        TFGRAFT_INLINE_LAMBDA { sum = at_most(sum, high); });
    tile.write(product.out + (row * stride), stride, last_lanes);
  }
  shared = prefetcher;
}

template <class Step, int Vectors, int Rows = Step::rows(Vectors)>
void multiply_tiles_of(int64_t rows, const PanelProduct& product, int64_t first_row, int64_t tiles,
                       Prefetcher& prefetcher) {
  if (rows == Rows) return multiply_tiles<Step, Rows, Vectors>(product, first_row, tiles, prefetcher);
  if constexpr (Rows > 1) multiply_tiles_of<Step, Vectors, Rows - 1>(rows, product, first_row, tiles, prefetcher);
}

template <class Step, int Vectors = kMostPanelVectors>
void multiply_panel(const PanelProduct& product) {
  if (product.rows == 0 || product.columns == 0) return;
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * kLanes) return multiply_panel<Step, Vectors - 1>(product);
  }
  // Rows are dealt evenly, since a short tile is slow: 49 rows are 4 tiles of 6 and 5 of 5.
  const int64_t tiles = (product.rows + Step::rows(Vectors) - 1) / Step::rows(Vectors);
  const int64_t rows = product.rows / tiles;
  const int64_t taller = product.rows % tiles;

  int64_t steps = 1;
  for (int64_t i = 0; i < product.segment_count; ++i) steps += tiles * (product.segments[i].length / 2);
  Prefetcher prefetcher{reinterpret_cast<const char*>(product.upcoming ? product.upcoming : product.right),
                        smaller(product.upcoming_count * static_cast<int64_t>(sizeof(float)) / steps, kCacheLine)};
  if (taller > 0) multiply_tiles_of<Step, Vectors>(rows + 1, product, 0, taller, prefetcher);
  multiply_tiles_of<Step, Vectors>(rows, product, taller * (rows + 1), tiles - taller, prefetcher);
}

}  // namespace tfgraft::native::TFGRAFT_ISA
