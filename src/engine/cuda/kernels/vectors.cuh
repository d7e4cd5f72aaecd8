// Runs of neighbouring elements, which one instruction loads or stores. A tensor of floats may be stored in 16 bits, so
// these also convert.
#pragma once

#include "basics.cuh"

namespace tfgraft::native::cuda {

template <class T, int kCount>
struct alignas(sizeof(T) * kCount < kVectorBytes ? sizeof(T) * kCount : kVectorBytes) Vector {
  T at[kCount];
};
using Floats = Vector<float, kVectorFloats>;

template <int kCount>
TFGRAFT_INLINE Vector<float, kCount> operator+(Vector<float, kCount> a, const Vector<float, kCount>& b) {
  TFGRAFT_UNROLL
  for (int i = 0; i < kCount; ++i) a.at[i] += b.at[i];
  return a;
}

/// A float in 16 bits.
template <bool kIsBFloat16>
struct Narrow {
  static TFGRAFT_INLINE unsigned pair_of(float first, float second) {
    return kIsBFloat16 ? to_bfloat16_pair(first, second) : to_float16_pair(first, second);
  }

  unsigned short bits;
};
using StoredFloat16 = Narrow<false>;
using StoredBFloat16 = Narrow<true>;

template <class T>
constexpr bool kIsNarrow = false;
template <bool kIsBFloat16>
constexpr bool kIsNarrow<Narrow<kIsBFloat16>> = true;

/// The number that an element stands for.
template <class T>
TFGRAFT_INLINE T widened(T x) {
  return x;
}
TFGRAFT_INLINE float widened(StoredFloat16 x) { return widen_float16(x.bits); }
TFGRAFT_INLINE float widened(StoredBFloat16 x) { return from_bits(static_cast<unsigned>(x.bits) << 16); }

template <class Stored>
using NumberIn = decltype(widened(Stored{}));

/// A run as it is stored. Narrow numbers stay in pairs, or else the compiler would load them one by one.
template <class Stored, int kCount, bool kIsPaired = kIsNarrow<Stored> && kCount % 2 == 0>
struct StoredRun {
  TFGRAFT_INLINE Stored operator[](int i) const { return elements.at[i]; }
  Vector<Stored, kCount> elements;
};
template <class Stored, int kCount>
struct StoredRun<Stored, kCount, true> {
  TFGRAFT_INLINE Stored operator[](int i) const {
    return {static_cast<unsigned short>(pairs.at[i / 2] >> (i % 2 * 16))};
  }
  Vector<unsigned, kCount / 2> pairs;
};

template <int kCount, class Stored>
TFGRAFT_INLINE StoredRun<Stored, kCount> stored_run_at(const Stored* aligned) {
  return *reinterpret_cast<const StoredRun<Stored, kCount>*>(aligned);
}

template <class Stored, int kCount>
TFGRAFT_INLINE Vector<NumberIn<Stored>, kCount> numbers_of(const StoredRun<Stored, kCount>& run) {
  Vector<NumberIn<Stored>, kCount> numbers;
  TFGRAFT_UNROLL
  for (int i = 0; i < kCount; ++i) numbers.at[i] = widened(run[i]);
  return numbers;
}

/// bfloat16 has all but the very end of float32's range, and the CPU rounds that to infinity too.
template <int kCount>
TFGRAFT_INLINE void report_overflow(StoredBFloat16 /*type*/, const Vector<float, kCount>& /*numbers*/,
                                    const Fault& /*fault*/) {}

/// For a finite number that rounds to infinity.
template <int kCount>
TFGRAFT_INLINE void report_overflow(StoredFloat16 /*type*/, const Vector<float, kCount>& numbers, const Fault& fault) {
  // Doubling the bits drops the sign, and a number below the limit wraps round to a distance past that of infinity.
  const auto distance_of = [](float x) { return 2 * (bits_of(x) - bits_of(65520.0F)); };
  unsigned least = distance_of(infinity());
  TFGRAFT_UNROLL
  for (const float x : numbers.at) least = smaller(least, distance_of(x));
  if (least < distance_of(infinity())) report(fault, FaultKind::Overflow);
}

template <class Stored, class Number, int kCount>
TFGRAFT_INLINE StoredRun<Stored, kCount> stored_run_of(const Vector<Number, kCount>& numbers, const Fault& fault) {
  StoredRun<Stored, kCount> run;
  if constexpr (kIsNarrow<Stored>) {
    report_overflow(Stored{}, numbers, fault);
    if constexpr (kCount == 1) {
      run.elements.at[0] = {static_cast<unsigned short>(Stored::pair_of(numbers.at[0], 0))};
    } else {
      TFGRAFT_UNROLL
      for (int i = 0; i < kCount; i += 2) run.pairs.at[i / 2] = Stored::pair_of(numbers.at[i], numbers.at[i + 1]);
    }
  } else {
    run.elements = numbers;
  }
  return run;
}

/// A whole run is aligned. Any other may lie anywhere, and its numbers from `count` on are zeros.
template <int kCount, bool kIsWhole = true, class Stored>
TFGRAFT_INLINE Vector<NumberIn<Stored>, kCount> load_run(const Stored* from, int count = kCount) {
  if constexpr (kIsWhole) {
    return numbers_of(stored_run_at<kCount>(from));
  } else {
    Vector<NumberIn<Stored>, kCount> numbers;
    TFGRAFT_UNROLL
    for (int i = 0; i < kCount; ++i) numbers.at[i] = widened(i < count ? from[i] : Stored{});
    return numbers;
  }
}

template <bool kIsWhole = true, class Stored, class Number, int kCount>
TFGRAFT_INLINE void store_run(Stored* to, const Vector<Number, kCount>& numbers, const Fault& fault,
                              int count = kCount) {
  if constexpr (kIsWhole) {
    *reinterpret_cast<StoredRun<Stored, kCount>*>(to) = stored_run_of<Stored>(numbers, fault);
  } else {
    TFGRAFT_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (i < count) to[i] = stored_run_of<Stored>(Vector<Number, 1>{{numbers.at[i]}}, fault)[0];
    }
  }
}

// The same for up to four floats, where only the address shows whether they are a whole run.

template <class Stored>
TFGRAFT_INLINE bool is_whole_vector(const Stored* address, int count) {
  return count >= kVectorFloats &&
         reinterpret_cast<unsigned long long>(address) % (kVectorFloats * sizeof(Stored)) == 0;
}

template <class Stored>
TFGRAFT_INLINE Floats load_floats(const Stored* from, int count) {
  return is_whole_vector(from, count) ? load_run<kVectorFloats>(from) : load_run<kVectorFloats, false>(from, count);
}

template <class Stored>
TFGRAFT_INLINE void store_floats(Stored* to, int count, const Floats& numbers, const Fault& fault = {}) {
  return is_whole_vector(to, count) ? store_run(to, numbers, fault) : store_run<false>(to, numbers, fault, count);
}

}  // namespace tfgraft::native::cuda
