// Combines rows by segment ids in any order, without atomics, so that each run gives the CPU's bits.
//
// A warp makes 128 columns of one segment. It looks through the ids 32 at a time, and takes in its own rows in order.
#pragma once

#include "operations.cuh"

namespace tfgraft::native::cuda {

using SegmentSum = op::Sum<float>;
using SegmentProd = op::Prod<float>;

// As in TensorFlow, a later number takes the place of a NaN.
struct SegmentMax {
  static TFGRAFT_INLINE float identity() { return -kLargestFloat; }
  static TFGRAFT_INLINE float combine(float so_far, float next) { return next < so_far ? so_far : next; }
};
struct SegmentMin {
  static TFGRAFT_INLINE float identity() { return kLargestFloat; }
  static TFGRAFT_INLINE float combine(float so_far, float next) { return so_far < next ? so_far : next; }
};

/// The first threads also check one entry each.
template <class Reduction>
struct SegmentsKernel : KernelOf<SegmentsArguments> {
  static TFGRAFT_INLINE Int64 row_of(const Arguments& reduce, int entry) {
    return reduce.rows.data ? index_at(reduce.rows, entry * reduce.rows_stride) : entry;
  }
  static TFGRAFT_INLINE bool is_in_x(const Arguments& reduce, Int64 row) { return row >= 0 && row < reduce.rows_of_x; }

  static TFGRAFT_INLINE void check_entry(const Arguments& reduce, int entry) {
    if (index_at(reduce.ids, entry) >= reduce.segments || !is_in_x(reduce, row_of(reduce, entry))) report(reduce.fault);
  }

  static TFGRAFT_INLINE void take_in(const Arguments& reduce, int entry, int column, Floats& totals) {
    const Int64 row = row_of(reduce, entry);
    if (!is_in_x(reduce, row)) return;
    const Floats numbers = load_floats(reduce.x + (row * reduce.columns) + column, reduce.columns - column);
    const float scale = reduce.scales ? reduce.scales[entry * reduce.scales_stride] : 1;
    TFGRAFT_UNROLL
    for (int i = 0; i < kVectorFloats; ++i) totals.at[i] = Reduction::combine(totals.at[i], numbers.at[i] * scale);
  }

  static TFGRAFT_INLINE void run(const Arguments& reduce) {
    if (grid_thread() < reduce.entries) check_entry(reduce, grid_thread());
    const auto [segment, tile] = divide(grid_thread() / kWarpLanes, reduce.column_tiles);
    if (segment >= reduce.segments) return;
    const int lane = thread_index() % kWarpLanes;
    const int column = ((tile * kWarpLanes) + lane) * kVectorFloats;
    Floats totals;
    TFGRAFT_UNROLL
    for (float& total : totals.at) total = Reduction::identity();
    for (int first = 0; first < reduce.entries; first += kWarpLanes) {
      const bool is_own = first + lane < reduce.entries && index_at(reduce.ids, first + lane) == segment;
      for (unsigned own = lanes_where(is_own); own != 0; own &= own - 1)
        take_in(reduce, first + lowest_set_bit(own), column, totals);
    }
    store_floats(reduce.result + (segment * reduce.columns) + column, reduce.columns - column, totals);
  }
};

}  // namespace tfgraft::native::cuda
