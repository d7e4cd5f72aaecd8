// The right matrix is cut into panels that fit the first cache, and each panel meets all the rows, a tile at a time.
#include "kernels/double_product.h"

#include "kernels/isa/vector.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

using Doubles = double __attribute__((vector_size(sizeof(Vector)), aligned(sizeof(double)), may_alias));

constexpr int kDoubleLanes = kLanes / 2;
constexpr int kDoubleColumns = kPanelVectors * kDoubleLanes;
constexpr int kDoubleRows = tile_rows(kPanelVectors);
constexpr int kDoubleDepth = 3072 / kDoubleColumns;

TFGRAFT_INLINE Doubles add_product(Doubles sum, double a, Doubles b) {
#if defined(__AVX512F__)
  return _mm512_fmadd_pd(_mm512_set1_pd(a), b, sum);
#elif defined(__AVX2__)
  return _mm256_fmadd_pd(_mm256_set1_pd(a), b, sum);
#else
  return sum + (a * b);
#endif
}

/// Adds to the result the product of some rows and one panel, which may be read to its full width.
template <int Rows>
void add_double_tile(const DoubleProduct& tile) {
  if constexpr (Rows > 1) {
    if (tile.rows < Rows) return add_double_tile<Rows - 1>(tile);
  }
  Doubles sums[Rows][kPanelVectors] = {};
  for (int64_t k = 0; k < tile.depth; ++k) {
    const auto* right = reinterpret_cast<const Doubles*>(tile.right + (k * tile.right_stride));
    TFGRAFT_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const double left = tile.left[(row * tile.left_row_stride) + (k * tile.left_depth_stride)];
      TFGRAFT_UNROLL
      for (int i = 0; i < kPanelVectors; ++i) sums[row][i] = add_product(sums[row][i], left, right[i]);
    }
  }
  TFGRAFT_UNROLL
  for (int row = 0; row < Rows; ++row) {
    double numbers[kDoubleColumns];
    TFGRAFT_UNROLL
    for (int i = 0; i < kPanelVectors; ++i) reinterpret_cast<Doubles*>(numbers)[i] = sums[row][i];
    double* out = tile.result + (row * tile.result_stride);
    for (int64_t column = 0; column < tile.columns; ++column) out[column] += numbers[column];
  }
}

void add_double_panel(DoubleProduct panel) {
  alignas(sizeof(Vector)) double packed[kDoubleDepth * kDoubleColumns];
  // One tile reads the panel only once, so a copy would not pay.
  if (panel.rows > kDoubleRows || panel.columns < kDoubleColumns) {
    for (int64_t k = 0; k < panel.depth; ++k) {
      const double* row = panel.right + (k * panel.right_stride);
      for (int64_t i = 0; i < kDoubleColumns; ++i) packed[(k * kDoubleColumns) + i] = i < panel.columns ? row[i] : 0;
    }
    panel.right = packed;
    panel.right_stride = kDoubleColumns;
  }
  for (; panel.rows > kDoubleRows; panel.rows -= kDoubleRows) {
    add_double_tile<kDoubleRows>(panel);
    panel.left += kDoubleRows * panel.left_row_stride;
    panel.result += kDoubleRows * panel.result_stride;
  }
  add_double_tile<kDoubleRows>(panel);
}

}  // namespace

void multiply_doubles(const DoubleProduct& product) {
  if (product.rows == 0) return;
  for (int64_t row = 0; row < product.rows; ++row) {
    for (int64_t column = 0; column < product.columns; ++column)
      product.result[(row * product.result_stride) + column] = 0;
  }
  for (int64_t k = 0; k < product.depth; k += kDoubleDepth) {
    for (int64_t column = 0; column < product.columns; column += kDoubleColumns) {
      DoubleProduct panel = product;
      panel.depth = product.depth - k < kDoubleDepth ? product.depth - k : kDoubleDepth;
      panel.columns = product.columns - column < kDoubleColumns ? product.columns - column : kDoubleColumns;
      panel.left += k * product.left_depth_stride;
      panel.right += (k * product.right_stride) + column;
      panel.result += column;
      add_double_panel(panel);
    }
  }
}

}  // namespace tfgraft::native::TFGRAFT_ISA
