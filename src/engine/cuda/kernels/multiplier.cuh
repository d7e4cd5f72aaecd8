// The ways in which a warp adds the product of a 16 x 16 and a 16 x 8 fragment to 16 x 8 float32 sums.
//
// Lane 4g + q holds a quarter of three lines: of rows g ("upper") and g + 8 ("lower") of the left fragment, and of
// column g of the right one. It gets four sums: columns 2q and 2q + 1 of its upper row, and then of its lower row.
//
// A sum does not depend on the order of its terms. So quarter q may be any four positions along the depth, as long as
// both fragments agree, and four neighbours are loaded as one vector.
//
// Tensor cores do not give float32's infinities: a huge number may round to one, and splitting one gives a NaN. But
// whatever goes wrong in that way leaves a sum that is not finite. So a kernel works out each such sum again, plainly.
#pragma once

#include "product_arguments.h"
#include "team.cuh"

namespace tfgraft::native::cuda {

TFGRAFT_INLINE int lane_line() { return lane_index() / 4; }
TFGRAFT_INLINE int lane_quarter() { return thread_index() % 4; }
/// Where one of a lane's four sums lies in the fragment.
TFGRAFT_INLINE int row_of_sum(int sum) { return lane_line() + (sum / 2 * 8); }
TFGRAFT_INLINE int column_of_sum(int sum) { return (2 * lane_quarter()) + (sum % 2); }

constexpr unsigned kLastTf32Bit = 1 << 13;

/// The base of a multiplier whose weights are stored as floats.
struct FloatWeights {
  using Weight = float;
  /// A number as the multiplier sees it.
  static TFGRAFT_INLINE float rounded(float x) { return x; }
};

/// Ordinary multiply-adds, for a GPU without TF32.
struct PlainFloat32 : FloatWeights {
  static constexpr bool kUsesTensorCores = false;
  using Quarter = Floats;

  static TFGRAFT_INLINE Quarter prepare(const Floats& numbers) { return numbers; }

  /// Adds one quarter of the depth, given the lane's two rows and the two columns of its sums.
  static TFGRAFT_INLINE void add_quarter(Floats& sums, const Floats& upper, const Floats& lower, const Floats& even,
                                         const Floats& odd) {
    TFGRAFT_UNROLL
    for (int k = 0; k < kVectorFloats; ++k) {
      sums.at[0] = fmaf(upper.at[k], even.at[k], sums.at[0]);
      sums.at[1] = fmaf(upper.at[k], odd.at[k], sums.at[1]);
      sums.at[2] = fmaf(lower.at[k], even.at[k], sums.at[2]);
      sums.at[3] = fmaf(lower.at[k], odd.at[k], sums.at[3]);
    }
  }

  static TFGRAFT_INLINE void add_product(Floats& sums, const Quarter& upper, const Quarter& lower,
                                         const Quarter& column) {
    for (int quarter = 0; quarter < 4; ++quarter) {
      const auto of_line = [&](const Quarter& own, int line) { return from_lane(own, (4 * line) + quarter); };
      const Floats upper_part = of_line(upper, lane_line());
      const Floats lower_part = of_line(lower, lane_line());
      const Floats even_part = of_line(column, column_of_sum(0));
      const Floats odd_part = of_line(column, column_of_sum(1));
      add_quarter(sums, upper_part, lower_part, even_part, odd_part);
    }
  }
};

/// Float32 as three products in TF32, which has 11 bits. With each number split as high + low, the product of the two
/// low parts is at most 2^-22 of the whole, and is left out.
struct SplitFloat32 : FloatWeights {
  static constexpr bool kUsesTensorCores = true;
  struct Quarter {
    unsigned high[4];
    unsigned low[4];
  };

  /// The low part of an infinity or a NaN is a NaN. A tensor core ignores the bits of a low part that TF32 lacks.
  static TFGRAFT_INLINE Quarter prepare(const Floats& numbers) {
    Quarter parts;
    TFGRAFT_UNROLL
    for (int i = 0; i < 4; ++i) {
      parts.high[i] = (bits_of(numbers.at[i]) + (kLastTf32Bit / 2)) & ~(kLastTf32Bit - 1);
      parts.low[i] = bits_of(numbers.at[i] - from_bits(parts.high[i]));
    }
    return parts;
  }

  /// Tensor cores truncate as they add, which would bias a long sum. So each fragment starts from zero, with its small
  /// terms first, and is then added with ordinary rounding.
  static TFGRAFT_INLINE void add_product(Floats& sums, const Quarter& upper, const Quarter& lower,
                                         const Quarter& column) {
    Floats fresh{};
    TFGRAFT_UNROLL
    for (int i = 0; i < 4; i += 2) {
      mma_tf32(fresh.at, upper.low + i, lower.low + i, column.high + i);
      mma_tf32(fresh.at, upper.high + i, lower.high + i, column.low + i);
    }
    TFGRAFT_UNROLL
    for (int i = 0; i < 4; i += 2) mma_tf32(fresh.at, upper.high + i, lower.high + i, column.high + i);
    sums = sums + fresh;
  }
};

struct Tf32 : FloatWeights {
  static constexpr bool kUsesTensorCores = true;
  using Quarter = Vector<unsigned, 4>;

  static TFGRAFT_INLINE float rounded(float x) { return from_bits(to_tf32(x)); }

  static TFGRAFT_INLINE Quarter prepare(const Floats& numbers) {
    return {{to_tf32(numbers.at[0]), to_tf32(numbers.at[1]), to_tf32(numbers.at[2]), to_tf32(numbers.at[3])}};
  }

  static TFGRAFT_INLINE void add_product(Floats& sums, const Quarter& upper, const Quarter& lower,
                                         const Quarter& column) {
    TFGRAFT_UNROLL
    for (int i = 0; i < 4; i += 2) mma_tf32(sums.at, upper.at + i, lower.at + i, column.at + i);
  }
};

/// The weights are stored in 16 bits, and the data is rounded on its way to the tensor cores.
template <bool kIsBFloat16>
struct SixteenBits {
  static constexpr bool kUsesTensorCores = true;
  using Weight = Narrow<kIsBFloat16>;
  using Quarter = Vector<unsigned, 2>;

  static TFGRAFT_INLINE float rounded(float x) {
    return widened(Weight{static_cast<unsigned short>(Weight::pair_of(x, x))});
  }

  static TFGRAFT_INLINE Quarter prepare(const Floats& numbers) {
    return {{Weight::pair_of(numbers.at[0], numbers.at[1]), Weight::pair_of(numbers.at[2], numbers.at[3])}};
  }

  static TFGRAFT_INLINE Quarter prepare(const Vector<Weight, 4>& weights) {
    return reinterpret_cast<const Quarter&>(weights);
  }

  static TFGRAFT_INLINE void add_product(Floats& sums, const Quarter& upper, const Quarter& lower,
                                         const Quarter& column) {
    if constexpr (kIsBFloat16) {
      mma_bfloat16(sums.at, upper.at, lower.at, column.at);
    } else {
      mma_float16(sums.at, upper.at, lower.at, column.at);
    }
  }
};
using Float16 = SixteenBits<false>;
using BFloat16 = SixteenBits<true>;

}  // namespace tfgraft::native::cuda
