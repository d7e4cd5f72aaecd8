// A matrix times a vector, where the matrix's rows lie along the sum, so that nothing is packed.
#include "kernels/isa/vector.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

template <int Rows>
TFGRAFT_INLINE void dot_some_rows(const float* matrix, int64_t stride, const float* vector, int64_t depth, float* out) {
  // A long sum is taken in runs, so that its error grows slowly.
  constexpr int64_t kRunOfSum = 64 * kLanes;
  Vector totals[Rows] = {};
  for (int64_t first = 0; first < depth; first += kRunOfSum) {
    const int64_t end = smaller(first + kRunOfSum, depth);
    Vector sums[Rows] = {};
    const auto add = [&](int64_t at, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
      const Vector factors = load(vector + at, lanes);
      TFGRAFT_UNROLL
      for (int r = 0; r < Rows; ++r) sums[r] = multiply_add(load(matrix + (r * stride) + at, lanes), factors, sums[r]);
    };
    int64_t at = first;
    for (; at + kLanes <= end; at += kLanes) add(at, kLanes);
    if (at < end) add(at, end - at);
    TFGRAFT_UNROLL
    for (int r = 0; r < Rows; ++r) totals[r] += sums[r];
  }
  TFGRAFT_UNROLL
  for (int r = 0; r < Rows; ++r)
    out[r] = across_lanes(totals[r], [](Vector a, Vector b) TFGRAFT_INLINE_LAMBDA { return a + b; })[0];
}

}  // namespace

void dot_rows(const float* matrix, int64_t stride, int64_t rows, const float* vector, int64_t depth, float* out) {
  constexpr int kRowsAtOnce = 4;
  int64_t row = 0;
  for (; row + kRowsAtOnce <= rows; row += kRowsAtOnce)
    dot_some_rows<kRowsAtOnce>(matrix + (row * stride), stride, vector, depth, out + row);
  for (; row < rows; ++row) dot_some_rows<1>(matrix + (row * stride), stride, vector, depth, out + row);
}

}  // namespace tfgraft::native::TFGRAFT_ISA
