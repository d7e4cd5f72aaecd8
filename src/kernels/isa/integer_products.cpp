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

/// Writes [Rows, Vectors] of sums, and returns the rows.
template <SumLength Length, int Rows, int Vectors>
[[gnu::noinline]] int sum_tile(const IntegerProduct& product, int64_t first_row, PanelPrefetcher& shared,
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
  return Rows;
}

/// Sums as many rows from this one on as suit a tile, and returns their number. A tile of one or two rows is slow, so
/// where they can, several tiles each give up a row: 49 rows are 5 tiles of 5 and 4 of 6.
template <SumLength Length, int Vectors>
int64_t sum_next_tile(const IntegerProduct& product, int64_t row, PanelPrefetcher& prefetcher, IntVector* sums) {
  constexpr int kRows = integer_tile_rows(Vectors);
  const int64_t left = product.rows - row;
  if (left >= kRows && left % kRows == 0) return sum_tile<Length, kRows, Vectors>(product, row, prefetcher, sums);
  if (left >= kRows - 1) return sum_tile<Length, kRows - 1, Vectors>(product, row, prefetcher, sums);
  if (left >= 2) return sum_tile<Length, 2, Vectors>(product, row, prefetcher, sums);
  return sum_tile<Length, 1, Vectors>(product, row, prefetcher, sums);
}

template <int Vectors>
int64_t sum_as_weights_allow(const IntegerProduct& product, int64_t row, PanelPrefetcher& prefetcher, IntVector* sums) {
#ifdef TFGRAFT_HAS_SHORT_SUMS
  if (product.sum_length == SumLength::Eight)
    return sum_next_tile<SumLength::Eight, Vectors>(product, row, prefetcher, sums);
  if (product.sum_length == SumLength::Two)
    return sum_next_tile<SumLength::Two, Vectors>(product, row, prefetcher, sums);
#endif
  return sum_next_tile<SumLength::One, Vectors>(product, row, prefetcher, sums);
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

template <int Vectors = kMostPanelVectors>
void multiply_integer_panel(const IntegerProduct& product) {
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * kLanes) return multiply_integer_panel<Vectors - 1>(product);
  }
  constexpr int kRows = integer_tile_rows(Vectors);
  const RowFinisher<Vectors> finisher(product.result, 0, product.columns);
  PanelPrefetcher prefetcher = prefetcher_for(product, Vectors);
  IntVector sums[kRows * Vectors];
  for (int64_t first = 0; first < product.rows;) {
    finisher.prefetch({first, smaller(first + kRows, product.rows)});
    const int64_t end = first + sum_as_weights_allow<Vectors>(product, first, prefetcher, sums);
    finisher.finish({first, end}, product.row_scales,
                    [&](int64_t row, int vector, int64_t /*lanes*/)
                        TFGRAFT_INLINE_LAMBDA { return to_floats(sums[((row - first) * Vectors) + vector]); });
    first = end;
  }
}

}  // namespace

void multiply_integers(const IntegerProduct& product) {
  if (product.rows > 0 && product.columns > 0) multiply_integer_panel(product);
}

}  // namespace tfgraft::native::TFGRAFT_ISA
