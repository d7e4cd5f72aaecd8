// Rearranges constant right operands for the micro-kernels. Each matrix is packed panel by panel, with all its rows in
// each panel.
#pragma once

#include "engine/cpu/builder.h"

namespace tfgraft::native {

/// In the constant's own encoding if the kernels can widen it, and else in floats.
struct PackedMatrices {
  Encoding encoding;
  const char* elements;
  int64_t bytes_each;
  /// For narrow ones: one for each column of each matrix, padding included.
  const float* scales = nullptr;
  int64_t scales_each = 0;
  /// For narrow ones, if not null: one for each position along the depth, which the elements and scales leave out.
  const float* depth_factors = nullptr;

  NarrowPanel operator[](int64_t matrix) const {
    return {encoding, elements + (matrix * bytes_each), scales + (matrix * scales_each)};
  }
};

/// A walk through [depth, columns] as the functions below take it.
inline Layout as_one_matrix(const Layout& matrix) { return matrix.with_new_axis(0).with_new_axis(0); }

/// `layout` walks through the constant as [matrices, one or more axes of blocks of rows, rows, columns]. The result has
/// depth factors, or is int4, only for a left operand with dense rows.
PackedMatrices pack_constant(Builder& builder, const View& constant, const Layout& layout, bool has_dense_rows = false);

/// For weights that are stored in this encoding, bfloat16 or int16. Each pair stands where a float would, and a zero
/// fills up an odd depth. Int16 always has scales and depth factors.
PackedMatrices pack_pairs(Builder& builder, const View& constant, const Layout& layout, Encoding encoding);

/// As `IntegerProduct` reads them.
struct PackedIntegers {
  /// Of a column, with the padding of its segments.
  int64_t padded_depth;
  int64_t padded_columns;
  const int8_t* elements;
  /// For each column of each matrix.
  const float* scales;
  const float* weight_sums;
  SumLength sum_length = SumLength::One;
};

/// For int8 weights with a scale for each column. Their depth is a multiple of `segment_length`.
PackedIntegers pack_integers(Builder& builder, const View& constant, const Layout& layout, int64_t segment_length);

}  // namespace tfgraft::native
