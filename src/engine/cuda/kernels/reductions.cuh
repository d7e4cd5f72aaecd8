// Kernels that combine the elements along the middle axis of [outer, length, inner].
#pragma once

#include "operations.cuh"
#include "team.cuh"

namespace tfgraft::native::cuda {

/// The elements that this thread reads for its team's result. A team past the last result reads none.
struct TeamsBand {
  explicit TFGRAFT_INLINE TeamsBand(const ReduceArguments& reduce) : result(team_in_grid(reduce.team)) {
    if (result >= reduce.count) return;
    const auto [slab, column] = divide(result, reduce.inner);
    const auto [outer, band] = divide(slab, reduce.bands);
    column_start = (outer * reduce.length * reduce.inner.value) + column;
    first = (band * reduce.band_length) + member_of(reduce.team);
    end = smaller((band + 1) * reduce.band_length, reduce.length);
    stores = member_of(reduce.team) == 0;
  }

  int result;
  int column_start = 0;
  int first = 0;
  int end = 0;
  bool stores = false;
};

template <class Reduction, class Stored>
struct ReduceKernel : KernelOf<ReduceArguments> {
  using T = typename Reduction::Number;

  static TFGRAFT_INLINE void run(const Arguments& reduce) {
    const TeamsBand band(reduce);
    const Stored* const column = static_cast<const Stored*>(reduce.x) + band.column_start;
    T total = Reduction::identity();
    // So many loads are in flight together.
    constexpr int kTerms = 8;
    for (int first = band.first; first < band.end; first += kTerms * reduce.team.size) {
      Stored terms[kTerms];
      TFGRAFT_UNROLL
      for (int i = 0; i < kTerms; ++i)
        terms[i] = column[smaller(first + (i * reduce.team.size), band.end - 1) * reduce.inner.value];
      TFGRAFT_UNROLL
      for (int i = 0; i < kTerms; ++i) {
        if (first + (i * reduce.team.size) < band.end) total = Reduction::combine(total, widened(terms[i]));
      }
    }
    total = combine_in_team(total, reduce.team, [](T a, T b) { return Reduction::combine(a, b); });
    if (band.stores) static_cast<T*>(reduce.result)[band.result] = Reduction::finish(total, reduce.terms);
  }
};

/// Of equal numbers the first wins. Position 0 stands if nothing beats the finite number at the other end.
template <class T, bool kFindsLargest>
struct FindExtremeKernel : KernelOf<ReduceArguments> {
  struct Candidate {
    T number;
    int position;
  };

  static TFGRAFT_INLINE Candidate better(Candidate best, Candidate other) {
    const bool is_beyond = kFindsLargest ? other.number > best.number : other.number < best.number;
    return is_beyond || (other.number == best.number && other.position < best.position) ? other : best;
  }

  static TFGRAFT_INLINE void run(const Arguments& find) {
    const TeamsBand band(find);
    const T* const column = static_cast<const T*>(find.x) + band.column_start;
    constexpr T kOtherEnd = kFindsLargest ? Limits<T>::kLowest : Limits<T>::kHighest;
    Candidate best{kOtherEnd, 0};
    for (int i = band.first; i < band.end; i += find.team.size) best = better(best, {column[i * find.inner.value], i});
    best = combine_in_team(best, find.team, [](Candidate a, Candidate b) { return better(a, b); });
    if (band.stores) store_index(find.result, find.is_int64, band.result, best.position);
  }
};

/// A thread sums one column in order, so it rounds as the CPU does.
template <class T>
struct ScanKernel : KernelOf<ScanArguments> {
  static TFGRAFT_INLINE void run(const Arguments& scan) {
    if (grid_thread() >= scan.columns) return;
    const auto [outer, inner] = divide(grid_thread(), scan.inner);
    const int start = (outer * scan.length * scan.inner.value) + inner;
    const T* __restrict__ numbers = static_cast<const T*>(scan.x) + start;
    T* __restrict__ sums = static_cast<T*>(scan.result) + start;
    T total = 0;
    for (int i = 0; i < scan.length; ++i) {
      const int at = (scan.is_reversed ? scan.length - 1 - i : i) * scan.inner.value;
      const T before = total;
      total = op::Add(total, numbers[at]);
      sums[at] = scan.is_exclusive ? before : total;
    }
  }
};

}  // namespace tfgraft::native::cuda
