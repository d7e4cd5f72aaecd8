// Embedding bags: sums of a table's rows, by sorted segment ids.
#pragma once

#include "basics.cuh"

namespace tfgraft::native::cuda {

/// A thread makes one element of the result, and adds its bag in order. The first threads also check one entry each.
struct BagsKernel : KernelOf<BagsArguments> {
  static TFGRAFT_INLINE bool is_in_table(const Arguments& bags, Int64 index) {
    return index >= 0 && index < bags.table_rows;
  }

  static TFGRAFT_INLINE bool is_valid_entry(const Arguments& bags, int entry) {
    const Int64 id = index_at(bags.ids, entry);
    const Int64 id_before = entry == 0 ? 0 : index_at(bags.ids, entry - 1);
    return id >= id_before && id < bags.segments && is_in_table(bags, index_at(bags.indices, entry));
  }

  /// The first entry whose id is not less than this.
  static TFGRAFT_INLINE int start_of(const Arguments& bags, int segment) {
    int low = 0;
    for (int high = bags.entries; low < high;) {
      const int middle = low + ((high - low) / 2);
      if (index_at(bags.ids, middle) < segment) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  static TFGRAFT_INLINE void run(const Arguments& bags) {
    if (grid_thread() < bags.entries && !is_valid_entry(bags, grid_thread())) report(bags.fault);
    if (grid_thread() >= bags.count) return;
    const auto [segment, column] = divide(grid_thread(), bags.columns);
    const int first = start_of(bags, segment);
    const int end = start_of(bags, segment + 1);
    float sum = 0;
    for (int entry = first; entry < end; ++entry) {
      const Int64 index = index_at(bags.indices, entry);
      if (is_in_table(bags, index)) sum += bags.table[(index * bags.columns.value) + column];
    }
    const auto size = static_cast<float>(larger(end - first, 1));
    if (bags.divides_by_size) sum /= size;
    if (bags.divides_by_root_of_size) sum /= sqrtf(size);
    bags.result[grid_thread()] = sum;
  }
};

}  // namespace tfgraft::native::cuda
