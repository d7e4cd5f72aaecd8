// Adds the products of unsigned and signed bytes to sums of 32 bits, four to a lane, in each instruction set's way.
#pragma once

#include "kernels/integers.h"
#include "kernels/isa/vector.h"

// Left to itself, g++ 12 loads all the weights of a tile first, and spills its sums to make room.
#if defined(__AVX2__) && !defined(__clang__)
#define TFGRAFT_PINS_REGISTERS
#endif

namespace tfgraft::native::TFGRAFT_ISA {

using ShortVector = int16_t __attribute__((vector_size(sizeof(Vector))));
/// A quad of weights in each lane, as they lie in a panel.
using PackedQuads = int32_t __attribute__((vector_size(sizeof(Vector)), aligned(1), may_alias));

/// In each lane, the sum of the products of its two halves.
TFGRAFT_INLINE IntVector multiply_shorts(ShortVector a, ShortVector b) {
#if defined(__AVX512F__)
  return reinterpret_cast<IntVector>(_mm512_madd_epi16(reinterpret_cast<__m512i>(a), reinterpret_cast<__m512i>(b)));
#elif defined(__AVX2__)
  return reinterpret_cast<IntVector>(_mm256_madd_epi16(reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b)));
#elif defined(__SSE2__)
  return reinterpret_cast<IntVector>(_mm_madd_epi16(reinterpret_cast<__m128i>(a), reinterpret_cast<__m128i>(b)));
#else
  IntVector sums;
  for (int i = 0; i < kLanes; ++i) sums[i] = (a[2 * i] * b[2 * i]) + (a[(2 * i) + 1] * b[(2 * i) + 1]);
  return sums;
#endif
}

/// NEON's dot product takes signed bytes on both sides, so it multiplies each activation less 128. What that leaves out
/// of a sum is then the product of the weights with activations of 0, negated.
#ifdef __ARM_FEATURE_DOTPROD
constexpr bool kOffsetsActivations = true;
#else
constexpr bool kOffsetsActivations = false;
#endif

/// For any weights.
TFGRAFT_INLINE void add_quad(IntVector& sum, IntVector activations, IntVector weights) {
#if defined(__ARM_FEATURE_DOTPROD)
  const int8x16_t less_128 = veorq_s8(vreinterpretq_s8_s32(activations), vdupq_n_s8(INT8_MIN));
  sum = vdotq_s32(sum, less_128, vreinterpretq_s8_s32(weights));
#elif defined(__AVX512VNNI__) && defined(TFGRAFT_PINS_REGISTERS)
  IntVector in_register = sum;
  asm("vpdpbusd %2, %1, %0" : "+v"(in_register) : "v"(activations), "v"(weights));
  sum = in_register;
#elif defined(__AVX512VNNI__)
  sum = reinterpret_cast<IntVector>(_mm512_dpbusd_epi32(
      reinterpret_cast<__m512i>(sum), reinterpret_cast<__m512i>(activations), reinterpret_cast<__m512i>(weights)));
#else
  // The even bytes, and then the odd ones, widened to 16 bits.
  using Unsigned = uint16_t __attribute__((vector_size(sizeof(Vector))));
  const auto a = reinterpret_cast<Unsigned>(activations);
  const auto even_weights = reinterpret_cast<ShortVector>(reinterpret_cast<Unsigned>(weights) << 8) >> 8;
  sum += multiply_shorts(reinterpret_cast<ShortVector>(a & UINT8_MAX), even_weights) +
         multiply_shorts(reinterpret_cast<ShortVector>(a >> 8), reinterpret_cast<ShortVector>(weights) >> 8);
#endif
}

#if defined(__AVX2__) && !defined(__AVX512VNNI__)
#define TFGRAFT_HAS_SHORT_SUMS

/// In each half of a lane, the sum of the products of its two bytes. It saturates.
TFGRAFT_INLINE ShortVector multiply_bytes(IntVector activations, const PackedQuads* weights) {
#if defined(TFGRAFT_PINS_REGISTERS)
  ShortVector sums;
  asm volatile("vpmaddubsw %2, %1, %0" : "=v"(sums) : "v"(activations), "m"(*weights));
  return sums;
#elif defined(__AVX512F__)
  return reinterpret_cast<ShortVector>(
      _mm512_maddubs_epi16(reinterpret_cast<__m512i>(activations), reinterpret_cast<__m512i>(IntVector(*weights))));
#else
  return reinterpret_cast<ShortVector>(
      _mm256_maddubs_epi16(reinterpret_cast<__m256i>(activations), reinterpret_cast<__m256i>(IntVector(*weights))));
#endif
}

/// Has the compiler finish a value before it starts on the next.
template <class Value>
TFGRAFT_INLINE void settle([[maybe_unused]] Value& value) {
#ifdef TFGRAFT_PINS_REGISTERS
  Value in_register = value;
  asm volatile("" : "+v"(in_register));
  value = in_register;
#endif
}

/// For weights that keep the sums of so many quads within 16 bits. Widening a sum takes as long as a product, so with
/// four quads this is 1.6 times as fast as with one.
template <int Quads>
TFGRAFT_INLINE void add_quads(IntVector& sum, const IntVector* activations, const PackedQuads* weights, int stride) {
  ShortVector halves = multiply_bytes(activations[0], weights);
  TFGRAFT_UNROLL
  for (int i = 1; i < Quads; ++i) {
    halves += multiply_bytes(activations[i], weights + (i * stride));
    settle(halves);
  }
  sum += multiply_shorts(halves, ShortVector{} + 1);
  settle(sum);
}
#endif

}  // namespace tfgraft::native::TFGRAFT_ISA
