// Products of floats with weights that lie in memory in 8 or 16 bits. With a few rows, a product takes as long as its
// weights take to arrive, so they are widened in the registers. With more, a panel is widened once, into the cache.
#include "kernels/isa/bytes.h"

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
  constexpr int64_t kBytesOfRow = Vectors * kLanes * width_of(Stored);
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

}  // namespace

void multiply_narrow(const PanelProduct& product, const NarrowPanel& panel) {
  if (product.rows == 0 || product.columns == 0) return;
  if (panel.encoding == Encoding::Int8) return multiply_few_rows<Encoding::Int8>(product, panel);
  if (panel.encoding == Encoding::Float16) return multiply_few_rows<Encoding::Float16>(product, panel);
  multiply_few_rows<Encoding::BFloat16>(product, panel);
}

void widen(const NarrowPanel& panel, int64_t rows, int64_t padded_columns, float* out) {
  if (panel.encoding == Encoding::Int8) return widen_panel<Encoding::Int8>(panel, rows, padded_columns, out);
  if (panel.encoding == Encoding::Float16) return widen_panel<Encoding::Float16>(panel, rows, padded_columns, out);
  widen_panel<Encoding::BFloat16>(panel, rows, padded_columns, out);
}

}  // namespace tfgraft::native::TFGRAFT_ISA
