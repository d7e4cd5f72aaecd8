// The operands of the kernel that reduces rows by segment.
#pragma once

#include "kernels/kernels.h"

namespace tfgraft::native {

/// Integers of 4 or 8 bytes.
struct IndexList {
  const void* data = nullptr;
  bool is_wide = false;
  int64_t step = 1;
};

/// For each i in turn, result[ids[i]] = operation(result[ids[i]], x[rows[i]] * scales[i]), in some of the columns. A
/// negative id drops its row.
struct SegmentReduction {
  /// Sum, Max, Min or Prod, of float32, float64, int32 or int64.
  Operation operation;
  Type type;
  int64_t count;
  IndexList ids;
  /// Without data, rows[i] is i.
  IndexList rows;
  /// May be null.
  const void* scales;
  int64_t scale_step;

  const void* x;
  int64_t x_rows;
  void* result;
  int64_t segments;
  int64_t all_columns;
  Range columns;
};

}  // namespace tfgraft::native
