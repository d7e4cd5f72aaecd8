// What most kernels share: division, strided addressing, indices and faults.
#pragma once

#include "arguments.h"
#include "ptx.cuh"

namespace tfgraft::native::cuda {

using Int32 = int;
using Int64 = long long;
/// Bools are bytes that hold 0 or 1.
using Byte = unsigned char;

constexpr float kLargestFloat = 3.402823466e38F;
TFGRAFT_INLINE float infinity() { return from_bits(0x7f800000); }
TFGRAFT_INLINE bool is_finite(float x) { return fabsf(x) <= kLargestFloat; }
/// Its relative error grows with x, to 4e-6 at the ends of float32's range.
TFGRAFT_INLINE float quick_exp(float x) { return quick_exp2(x * 1.44269504F); }

/// A NaN in `a` is kept, and one in `b` is ignored.
template <class T>
TFGRAFT_INLINE T smaller(T a, T b) {
  return b < a ? b : a;
}
template <class T>
TFGRAFT_INLINE T larger(T a, T b) {
  return b > a ? b : a;
}
template <class T>
TFGRAFT_INLINE T clamped(T x, T low, T high) {
  return smaller(larger(x, low), high);
}

/// The base of every kernel, which adds `run(arguments)`.
template <class ItsArguments, int kItsThreads = kBlockThreads>
struct KernelOf {
  using Arguments = ItsArguments;
  static constexpr int kThreads = kItsThreads;
  /// How many blocks must fit in a multiprocessor's registers. With 0, the compiler chooses.
  static constexpr int kBlocksOfMultiprocessor = 0;
  /// Whether it has work to do before `follow_previous_kernel`, and so calls that itself, in every thread.
  static constexpr bool kStartsEarly = false;

  /// Among all threads of the grid.
  static TFGRAFT_INLINE int grid_thread() { return (block_index() * kThreads) + thread_index(); }
};

template <class Kernel>
TFGRAFT_INLINE void enter(const typename Kernel::Arguments& arguments) {
  if constexpr (!Kernel::kStartsEarly) follow_previous_kernel();
  Kernel::run(arguments);
}

TFGRAFT_INLINE int lane_index() { return thread_index() % kWarpLanes; }
TFGRAFT_INLINE int warp_index() { return thread_index() / kWarpLanes; }

struct Division {
  int quotient;
  int remainder;
};

/// For a number that is not negative.
TFGRAFT_INLINE Division divide(int number, const Divisor& divisor) {
  const int quotient = (multiply_high(number, divisor.multiplier) + number) >> divisor.shift;
  return {quotient, number - (quotient * divisor.value)};
}

/// An element's position along each of up to so many axes.
template <int kAxes>
class CoordinatesIn {
 public:
  TFGRAFT_INLINE CoordinatesIn(const Axes& axes, int element) {
    TFGRAFT_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      const Division split =
          axis + 1 < kAxes && axis + 1 < axes.rank ? divide(element, axes.sizes[axis]) : Division{0, element};
      along_[axis] = split.remainder;
      element = split.quotient;
    }
  }

  TFGRAFT_INLINE int offset(const Strides& strides) const {
    int total = 0;
    TFGRAFT_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) total += along_[axis] * strides.along[axis];
    return total;
  }

 private:
  int along_[kAxes];
};
using Coordinates = CoordinatesIn<kMostAxes>;

TFGRAFT_INLINE Int64 index_at(const Indices& indices, int position) {
  return indices.is_int64 ? static_cast<const Int64*>(indices.data)[position]
                          : static_cast<const Int32*>(indices.data)[position];
}

TFGRAFT_INLINE void store_index(void* indices, bool is_int64, int position, Int64 index) {
  if (is_int64) {
    static_cast<Int64*>(indices)[position] = index;
  } else {
    static_cast<Int32*>(indices)[position] = static_cast<Int32>(index);
  }
}

TFGRAFT_INLINE void report(const Fault& fault, FaultKind kind = FaultKind::BadValue) { *fault.word = kind; }

}  // namespace tfgraft::native::cuda
