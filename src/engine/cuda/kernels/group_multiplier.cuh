// The ways in which a warp group multiplies a stage of layer.cuh: 64 lines of rows by the lines of the weights. They
// round as their namesakes in multiplier.cuh do, but give float32's infinities at once, as long as no weight is one.
#pragma once

#include "hopper.cuh"
#include "multiplier.cuh"

namespace tfgraft::native::cuda {

/// What one instruction takes of a line.
constexpr int kSliceBytes = 32;
constexpr int kSlicesOfLine = kLineBytes / kSliceBytes;

/// A lane's floats of one slice of its warp's 16 rows.
TFGRAFT_INLINE Vector<unsigned, 4> load_slice(const char* rows, int slice) {
  const int row = (warp_index() % 4 * kFragmentRows) + (lane_index() % kFragmentRows);
  const int vector = (2 * slice) + (lane_index() / kFragmentRows);
  Vector<unsigned, 4> words;
  load_blocks<false>(words.at, rows + (row * kLineBytes) + (swizzled(row, vector) * kVectorBytes));
  return words;
}

/// Whether the number is finite, and stays so in TF32.
TFGRAFT_INLINE bool fits_tf32(float x) { return fabsf(x) < 0x1.ffep127F; }

template <class Multiplier>
struct GroupMultiplier;

template <bool kIsBFloat16>
struct GroupMultiplier<SixteenBits<kIsBFloat16>> {
  static constexpr int kParts = 1;
  static constexpr bool kLeavesProductsRunning = true;

  template <int kSums>
  static TFGRAFT_INLINE void add_product(float (&sums)[kSums], const char* rows, const char* weights) {
    TFGRAFT_UNROLL
    for (int k = 0; k < kLineBytes; k += kSliceBytes) start_16_bit_product<kIsBFloat16>(sums, rows + k, weights + k);
  }
};

/// Rows pass through registers to be rounded, since a tensor core would cut them short.
template <>
struct GroupMultiplier<Tf32> {
  static constexpr int kParts = 1;
  static constexpr bool kLeavesProductsRunning = false;

  template <int kSums>
  static TFGRAFT_INLINE void add_product(float (&sums)[kSums], const char* rows, const char* weights) {
    Vector<unsigned, 4> slices[kSlicesOfLine];
    TFGRAFT_UNROLL
    for (int i = 0; i < kSlicesOfLine; ++i) {
      slices[i] = load_slice(rows, i);
      // Adding zero moves the mark of a NaN to the bits that TF32 keeps.
      TFGRAFT_UNROLL
      for (unsigned& word : slices[i].at)
        word = fits_tf32(from_bits(word)) ? word + (kLastTf32Bit / 2) : bits_of(from_bits(word) + 0.0F);
    }
    pin_sums(sums);
    show_registers_to_products();
    TFGRAFT_UNROLL
    for (int i = 0; i < kSlicesOfLine; ++i) start_tf32_product(sums, slices[i].at, weights + (i * kSliceBytes), true);
    commit_products();
    await_products<0>();
    pin_sums(sums);
  }
};

/// The first part of the weights is their float32, of which a tensor core reads the high bits. The second is the rest.
template <>
struct GroupMultiplier<SplitFloat32> {
  static constexpr int kParts = 2;
  static constexpr bool kLeavesProductsRunning = false;

  /// The high part of an infinity is 1 or -1. So the infinity meets only the high part of a weight, and not a low one
  /// that is 0.
  static TFGRAFT_INLINE unsigned high_part(unsigned word) {
    constexpr unsigned kMinusOne = 0xbf800000;
    return fits_tf32(from_bits(word)) ? (word + (kLastTf32Bit / 2)) & ~(kLastTf32Bit - 1) : word & kMinusOne;
  }

  /// As in multiplier.cuh, the sums start from zero, with the small terms. Those of one slice run while the next is
  /// split.
  template <int kSums>
  static TFGRAFT_INLINE void add_product(float (&sums)[kSums], const char* rows, const char* weights) {
    const char* const low_weights = weights + (2 * kSums * kLineBytes);
    Vector<unsigned, 4> high[kSlicesOfLine];
    Vector<unsigned, 4> low[kSlicesOfLine];
    TFGRAFT_UNROLL
    for (int i = 0; i < kSlicesOfLine; ++i) low[i] = load_slice(rows, i);
    float fresh[kSums];
    TFGRAFT_UNROLL
    for (int i = 0; i < kSlicesOfLine; ++i) {
      TFGRAFT_UNROLL
      for (int j = 0; j < 4; ++j) {
        high[i].at[j] = high_part(low[i].at[j]);
        low[i].at[j] = bits_of(from_bits(low[i].at[j]) - from_bits(high[i].at[j]));
      }
      show_registers_to_products();
      start_tf32_product(fresh, low[i].at, weights + (i * kSliceBytes), i > 0);
      start_tf32_product(fresh, high[i].at, low_weights + (i * kSliceBytes), true);
    }
    TFGRAFT_UNROLL
    for (int i = 0; i < kSlicesOfLine; ++i) start_tf32_product(fresh, high[i].at, weights + (i * kSliceBytes), true);
    commit_products();
    await_products<0>();
    pin_sums(fresh);
    TFGRAFT_UNROLL
    for (int i = 0; i < kSums; ++i) sums[i] += fresh[i];
  }
};

}  // namespace tfgraft::native::cuda
