// Products of floats with weights that lie in memory in 4, 8 or 16 bits. With a few rows, a product takes as long as
// its weights take to arrive, so they are widened in the registers. With more, a panel is widened once, into the cache.
#include "kernels/isa/tiles.h"
#include "program/narrow_weights.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

template <Encoding Stored>
TFGRAFT_INLINE Vector load_weights(const char* elements, int64_t first) {
  if (Stored == Encoding::Int8) return to_floats(load_widened(reinterpret_cast<const int8_t*>(elements) + first));
  const uint16_t* halves = reinterpret_cast<const uint16_t*>(elements) + first;
  return Stored == Encoding::Float16 ? load_float16(halves) : load_bfloat16(halves);
}

template <Encoding Stored, int Vectors = kMostPanelVectors, int Rows = kMostNarrowRows>
void multiply_few_rows(const PanelProduct& product, const NarrowPanel& panel) {
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * kLanes) return multiply_few_rows<Stored, Vectors - 1, Rows>(product, panel);
  }
  if constexpr (Rows > 1) {
    if (product.rows < Rows) return multiply_few_rows<Stored, Vectors, Rows - 1>(product, panel);
  }
  constexpr int64_t kBytesOfRow = encoded_bytes(Vectors * kLanes, Stored);
  constexpr int64_t kBytesAhead = 32 * kCacheLine;
  const float* left[Rows];
  for (int i = 0; i < Rows; ++i) left[i] = product.left + product.row_offsets[i];
  Vector sums[Rows][Vectors] = {};
  const char* right = panel.elements;
  for (const Segment* segment = product.segments; segment < product.segments + product.segment_count; ++segment) {
    for (int64_t k = segment->offset; k < segment->offset + segment->length; ++k, right += kBytesOfRow) {
      __builtin_prefetch(right + kBytesAhead);
      TFGRAFT_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        const Vector weights = load_weights<Stored>(right, j * kLanes);
        TFGRAFT_UNROLL
        for (int i = 0; i < Rows; ++i) accumulate(sums[i][j], broadcast(left[i][k]), weights);
      }
    }
  }
  float scaled[Rows][Vectors * kLanes];
  TFGRAFT_UNROLL
  for (int i = 0; i < Rows; ++i) {
    TFGRAFT_UNROLL
    for (int j = 0; j < Vectors; ++j) store(scaled[i] + (j * kLanes), sums[i][j] * load(panel.scales + (j * kLanes)));
  }
  finish_rows(product, {0, Rows}, reinterpret_cast<const float*>(scaled), Vectors * kLanes);
}

template <Encoding Stored>
void widen_panel(NarrowPanel panel, int64_t rows, int64_t padded_columns, float* out) {
  for (int64_t first = 0; first < rows * padded_columns; first += padded_columns) {
    for (int64_t column = 0; column < padded_columns; column += kLanes) {
      const Vector weights = load_weights<Stored>(panel.elements, first + column);
      store(out + first + column, Stored == Encoding::Int8 ? weights * load(panel.scales + column) : weights);
    }
  }
}

/// One of the eight numbers of 4 bits in each lane, from the lowest on.
TFGRAFT_INLINE Vector nibble_of(BitVector words, int place) {
#if defined(__AVX512F__)
  // A permutation reads only the lowest four bits of its indices.
  constexpr Vector kNumbers{0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};
  return _mm512_maskz_permutexvar_ps(0xffff, reinterpret_cast<__m512i>(words >> (4 * place)), kNumbers);
#else
  return to_floats(reinterpret_cast<IntVector>(words << (28 - (4 * place))) >> 28);
#endif
}

/// One group of a panel in int4.
struct Int4Group {
  const char* bytes;
  int64_t padded_columns;

  TFGRAFT_INLINE Vector scales(int64_t column) const { return load_weights<Encoding::Int8>(bytes, column); }
  /// Of the eight positions from `first` on.
  TFGRAFT_INLINE BitVector words(int64_t first, int64_t column) const {
    BitVector words;
    __builtin_memcpy(&words, bytes + padded_columns + (first * padded_columns / 2) + (column * 4), sizeof words);
    return words;
  }
  TFGRAFT_INLINE void advance() { bytes += encoded_bytes(kInt4Group * padded_columns, Encoding::Int4); }
};

template <int Vectors = kMostPanelVectors, int Rows = kMostNarrowRows>
void multiply_int4(const PanelProduct& product, const NarrowPanel& panel) {
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * kLanes) return multiply_int4<Vectors - 1, Rows>(product, panel);
  }
  if constexpr (Rows > 1) {
    if (product.rows < Rows) return multiply_int4<Vectors, Rows - 1>(product, panel);
  }
  constexpr int64_t kPadded = Vectors * kLanes;
  constexpr int64_t kBytesAhead = 64 * kCacheLine;
  const float* left[Rows];
  for (int i = 0; i < Rows; ++i) left[i] = product.left + product.row_offsets[i] + product.segments->offset;
  float totals[Rows * kPadded] = {};
  Int4Group group{panel.elements, kPadded};
  for (int64_t start = 0; start < product.segments->length; start += kInt4Group, group.advance()) {
    Vector sums[Rows][Vectors] = {};
    __builtin_prefetch(group.bytes + kBytesAhead);
    for (int64_t first = 0; first < kInt4Group; first += kNibblesOfWord) {
      BitVector words[Vectors];
      TFGRAFT_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        words[j] = group.words(first, j * kLanes);
        if (j * sizeof(Vector) % kCacheLine == 0)
          __builtin_prefetch(group.bytes + kBytesAhead + kPadded + (first * kPadded / 2) + (j * sizeof(Vector)));
      }
      TFGRAFT_UNROLL
      for (int place = 0; place < kNibblesOfWord; ++place) {
        TFGRAFT_UNROLL
        for (int j = 0; j < Vectors; ++j) {
          const Vector weights = nibble_of(words[j], place);
          TFGRAFT_UNROLL
          for (int i = 0; i < Rows; ++i) accumulate(sums[i][j], broadcast(left[i][start + first + place]), weights);
        }
      }
    }
    TFGRAFT_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      const Vector scales = group.scales(j * kLanes) * load(panel.scales + (j * kLanes));
      TFGRAFT_UNROLL
      for (int i = 0; i < Rows; ++i) {
        float* total = totals + (i * kPadded) + (j * kLanes);
        store(total, multiply_add(sums[i][j], scales, load(total)));
      }
    }
  }
  finish_rows(product, {0, Rows}, totals, kPadded);
}

void widen_int4(NarrowPanel panel, int64_t rows, int64_t padded_columns, float* out) {
  Int4Group group{panel.elements, padded_columns};
  for (int64_t start = 0; start < rows; start += kInt4Group, group.advance()) {
    for (int64_t column = 0; column < padded_columns; column += kLanes) {
      const Vector scales = group.scales(column) * load(panel.scales + column);
      for (int64_t first = 0; first < kInt4Group; first += kNibblesOfWord) {
        const BitVector words = group.words(first, column);
        TFGRAFT_UNROLL
        for (int place = 0; place < kNibblesOfWord; ++place)
          store(out + ((start + first + place) * padded_columns) + column, nibble_of(words, place) * scales);
      }
    }
  }
}

}  // namespace

void multiply_narrow(const PanelProduct& product, const NarrowPanel& panel) {
  if (product.rows == 0 || product.columns == 0) return;
  if (panel.encoding == Encoding::Int4) return multiply_int4(product, panel);
  if (panel.encoding == Encoding::Int8) return multiply_few_rows<Encoding::Int8>(product, panel);
  if (panel.encoding == Encoding::Float16) return multiply_few_rows<Encoding::Float16>(product, panel);
  multiply_few_rows<Encoding::BFloat16>(product, panel);
}

void widen(const NarrowPanel& panel, int64_t rows, int64_t padded_columns, float* out) {
  if (panel.encoding == Encoding::Int4) return widen_int4(panel, rows, padded_columns, out);
  if (panel.encoding == Encoding::Int8) return widen_panel<Encoding::Int8>(panel, rows, padded_columns, out);
  if (panel.encoding == Encoding::Float16) return widen_panel<Encoding::Float16>(panel, rows, padded_columns, out);
  widen_panel<Encoding::BFloat16>(panel, rows, padded_columns, out);
}

}  // namespace tfgraft::native::TFGRAFT_ISA
