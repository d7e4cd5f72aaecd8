// The product of float64 matrices.
#pragma once

#include <cstdint>

namespace tfgraft::native {

/// Strides count elements. The columns of `right` and of `result` follow each other.
struct DoubleProduct {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  const double* left;
  int64_t left_row_stride;
  int64_t left_depth_stride;
  const double* right;
  int64_t right_stride;
  double* result;
  int64_t result_stride;
};

namespace avx512 {
void multiply_doubles(const DoubleProduct& product);
}
namespace avx2 {
void multiply_doubles(const DoubleProduct& product);
}
namespace baseline {
void multiply_doubles(const DoubleProduct& product);
}

}  // namespace tfgraft::native
