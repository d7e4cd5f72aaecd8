// The integer micro-kernel. As in products.cpp, a tile holds the sums of a few rows and a panel's columns. A step along
// the depth takes a quad: four bytes of a row, repeated in every lane, meet four weights of each column.
#include "kernels/isa/byte_products.h"
#include "kernels/isa/integer_finish.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

/// Beside the sums, seven registers are needed for the steps.
constexpr int integer_tile_rows(int vectors) {
  if (kLanes == 16) return vectors == 4 ? 6 : 8;
  return vectors == 3 ? 3 : 4;
}

TFGRAFT_INLINE IntVector broadcast_quad(const uint8_t* bytes, int64_t count) {
  uint32_t quad = 0;
  if (count == kQuad) {
    __builtin_memcpy(&quad, bytes, kQuad);
  } else {
    for (int64_t i = 0; i < count; ++i) quad |= uint32_t{bytes[i]} << (8 * i);
  }
  return IntVector{} + static_cast<int32_t>(quad);
}

template <SumLength Length, int Rows, int Vectors>
struct IntegerTile {
  static constexpr int kQuadsAtOnce = Length == SumLength::Eight ? 4 : 1;

  IntVector sums[Rows][Vectors];
  /// The sums of a row of zeros, which only kOffsetsActivations makes other than 0.
  IntVector offsets[Vectors] = {};
  const uint8_t* left[Rows];

  /// A segment's last quad may have fewer bytes.
  template <int Quads>
  TFGRAFT_INLINE void step(int64_t k, int64_t bytes_of_quad, const PackedQuads* right) {
    if constexpr (kOffsetsActivations) {
      TFGRAFT_UNROLL
      for (int j = 0; j < Vectors; ++j) add_quad(offsets[j], IntVector{}, right[j]);
    }
    TFGRAFT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      IntVector activations[Quads];
      TFGRAFT_UNROLL
      for (int quad = 0; quad < Quads; ++quad)
        activations[quad] = broadcast_quad(left[i] + k + (quad * kQuad), bytes_of_quad);
      TFGRAFT_UNROLL
      for (int j = 0; j < Vectors; ++j) {
#ifdef TFGRAFT_HAS_SHORT_SUMS
        if constexpr (Length != SumLength::One) {
          add_quads<Quads>(sums[i][j], activations, right + j, Vectors);
          continue;
        }
#endif
        add_quad(sums[i][j], activations[0], right[j]);
      }
    }
  }
};

/// Walks through the next panel, a little in each step.
struct PanelPrefetcher {
  const int8_t* next;
  int64_t step;
};

/// Writes [Rows, Vectors] of sums.
template <SumLength Length, int Rows, int Vectors>
[[gnu::noinline]] void sum_tile(const IntegerProduct& product, int64_t first_row, PanelPrefetcher& shared,
                                IntVector* out) {
  IntegerTile<Length, Rows, Vectors> tile;
  constexpr int kQuads = decltype(tile)::kQuadsAtOnce;
  TFGRAFT_UNROLL
  for (int i = 0; i < Rows; ++i) {
    tile.left[i] = product.left + product.row_offsets[first_row + i];
    TFGRAFT_UNROLL
    for (int j = 0; j < Vectors; ++j) tile.sums[i][j] = IntVector{};
  }
  PanelPrefetcher prefetcher = shared;
  const auto* right = reinterpret_cast<const PackedQuads*>(product.right);
  for (const Segment* segment = product.segments; segment < product.segments + product.segment_count; ++segment) {
    const int64_t end = segment->offset + segment->length;
    int64_t k = segment->offset;
    for (; k + (kQuads * kQuad) <= end; k += kQuads * kQuad, right += kQuads * Vectors) {
      __builtin_prefetch(prefetcher.next, 0, 2);
      prefetcher.next += prefetcher.step;
      tile.template step<kQuads>(k, kQuad, right);
    }
    for (; k < end; k += kQuad, right += Vectors) tile.template step<1>(k, smaller(kQuad, end - k), right);
  }
  shared = prefetcher;
  TFGRAFT_UNROLL
  for (int i = 0; i < Rows; ++i) {
    TFGRAFT_UNROLL
    for (int j = 0; j < Vectors; ++j) out[(i * Vectors) + j] = tile.sums[i][j] - tile.offsets[j];
  }
}

template <SumLength Length, int Vectors = kMostPanelVectors>
void sum_rows(const IntegerProduct& product, Range rows, PanelPrefetcher& prefetcher, IntVector* sums) {
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * kLanes)
      return sum_rows<Length, Vectors - 1>(product, rows, prefetcher, sums);
  }
  constexpr int kRows = integer_tile_rows(Vectors);
  int64_t row = rows.begin;
  const auto place = [&] { return sums + ((row - rows.begin) * Vectors); };
  for (; row + kRows <= rows.end; row += kRows) sum_tile<Length, kRows, Vectors>(product, row, prefetcher, place());
  for (; row + 2 <= rows.end; row += 2) sum_tile<Length, 2, Vectors>(product, row, prefetcher, place());
  if (row < rows.end) sum_tile<Length, 1, Vectors>(product, row, prefetcher, place());
}

void sum_rows_as_weights_allow(const IntegerProduct& product, Range rows, PanelPrefetcher& prefetcher,
                               IntVector* sums) {
#ifdef TFGRAFT_HAS_SHORT_SUMS
  if (product.sum_length == SumLength::Eight) return sum_rows<SumLength::Eight>(product, rows, prefetcher, sums);
  if (product.sum_length == SumLength::Two) return sum_rows<SumLength::Two>(product, rows, prefetcher, sums);
#endif
  sum_rows<SumLength::One>(product, rows, prefetcher, sums);
}

/// Panels lie in the order in which they are used, and the next is taken to be as large as this one.
PanelPrefetcher prefetcher_for(const IntegerProduct& product, int vectors) {
  int64_t quads = 0;
  for (int64_t i = 0; i < product.segment_count; ++i) quads += (product.segments[i].length + kQuad - 1) / kQuad;
  int64_t bytes_of_step = vectors * static_cast<int64_t>(sizeof(IntVector));
  const int8_t* next = product.right + (quads * bytes_of_step);
#ifdef TFGRAFT_HAS_SHORT_SUMS
  if (product.sum_length == SumLength::Eight) bytes_of_step *= 4;
#endif
  const int64_t tiles = (product.rows + integer_tile_rows(vectors) - 1) / integer_tile_rows(vectors);
  return {next, (bytes_of_step + tiles - 1) / tiles};
}

}  // namespace

void multiply_integers(const IntegerProduct& product) {
  if (product.rows == 0 || product.columns == 0) return;
  const auto vectors = static_cast<int>((product.columns + kLanes - 1) / kLanes);
  ColumnFinisher finishers[kMostPanelVectors];
  for (int j = 0; j < vectors; ++j)
    finishers[j] = ColumnFinisher(product.result, j * kLanes, smaller(kLanes, product.columns - (j * kLanes)));
  PanelPrefetcher prefetcher = prefetcher_for(product, vectors);
  // A whole number of every tile.
  constexpr int64_t kRowsAtOnce = 24;
  IntVector sums[kRowsAtOnce * kMostPanelVectors];
  for (int64_t first = 0; first < product.rows; first += kRowsAtOnce) {
    const Range rows{first, smaller(first + kRowsAtOnce, product.rows)};
    sum_rows_as_weights_allow(product, rows, prefetcher, sums);
    for (int j = 0; j < vectors; ++j) {
      finishers[j].finish(rows, product.row_scales, [&](int64_t row) TFGRAFT_INLINE_LAMBDA {
        return to_floats(sums[((row - first) * vectors) + j]);
      });
    }
  }
}

}  // namespace tfgraft::native::TFGRAFT_ISA
