// What most kernels share: division, strided addressing, vectors, indices and faults.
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

/// The base of a kernel whose blocks have the usual number of threads.
template <class ItsArguments>
struct KernelOf {
  using Arguments = ItsArguments;
  static constexpr int kThreads = kBlockThreads;

  /// Among all threads of the grid.
  static TFGRAFT_INLINE int grid_thread() { return (block_index() * kThreads) + thread_index(); }
};

struct Division {
  int quotient;
  int remainder;
};

/// For a number that is not negative.
TFGRAFT_INLINE Division divide(int number, const Divisor& divisor) {
  const int quotient = (multiply_high(number, divisor.multiplier) + number) >> divisor.shift;
  return {quotient, number - (quotient * divisor.value)};
}

/// An element's position along each of some axes.
class Coordinates {
 public:
  TFGRAFT_INLINE Coordinates(const Axes& axes, int element) {
    TFGRAFT_UNROLL
    for (int axis = 0; axis < kMostAxes; ++axis) {
      const Division split = axis + 1 < axes.rank ? divide(element, axes.sizes[axis]) : Division{0, element};
      along_[axis] = split.remainder;
      element = split.quotient;
    }
  }

  TFGRAFT_INLINE int offset(const Strides& strides) const {
    int total = 0;
    TFGRAFT_UNROLL
    for (int axis = 0; axis < kMostAxes; ++axis) total += along_[axis] * strides.along[axis];
    return total;
  }

 private:
  int along_[kMostAxes];
};

/// Elements that one instruction loads or stores.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Vector {
  T at[kCount];
};
using Floats = Vector<float, kVectorFloats>;

TFGRAFT_INLINE bool is_whole_vector(const float* address, int count) {
  return count >= kVectorFloats && reinterpret_cast<unsigned long long>(address) % kVectorBytes == 0;
}

/// Loads up to four floats from any address. Those from `count` on are zeros.
TFGRAFT_INLINE Floats load_floats(const float* from, int count) {
  if (is_whole_vector(from, count)) return *reinterpret_cast<const Floats*>(from);
  Floats numbers;
  TFGRAFT_UNROLL
  for (int i = 0; i < kVectorFloats; ++i) numbers.at[i] = i < count ? from[i] : 0;
  return numbers;
}

TFGRAFT_INLINE void store_floats(float* to, int count, const Floats& numbers) {
  if (is_whole_vector(to, count)) {
    *reinterpret_cast<Floats*>(to) = numbers;
    return;
  }
  TFGRAFT_UNROLL
  for (int i = 0; i < kVectorFloats; ++i) {
    if (i < count) to[i] = numbers.at[i];
  }
}

TFGRAFT_INLINE Floats operator+(Floats a, const Floats& b) {
  TFGRAFT_UNROLL
  for (int i = 0; i < kVectorFloats; ++i) a.at[i] += b.at[i];
  return a;
}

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

TFGRAFT_INLINE void report(const Fault& fault) { *fault.word = 1; }

}  // namespace tfgraft::native::cuda
