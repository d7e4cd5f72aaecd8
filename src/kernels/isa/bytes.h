// Moves vectors of floats to and from numbers of 8 and 16 bits.
#pragma once

#include "kernels/isa/vector.h"

namespace tfgraft::native::TFGRAFT_ISA {

using BitVector = uint32_t __attribute__((vector_size(sizeof(Vector))));

/// Adding 1.5 * 2^23 rounds to a whole number, with ties to even, which is then in the low bits.
constexpr float kRoundingOffset = 12582912.F;

TFGRAFT_INLINE Vector to_floats(IntVector integers) { return __builtin_convertvector(integers, Vector); }

#ifdef __AVX2__
/// As many bytes as there are lanes.
TFGRAFT_INLINE __m128i load_lanes_of_bytes(const void* from) {
  const auto* vector = static_cast<const __m128i*>(from);
  return kLanes == 16 ? _mm_loadu_si128(vector) : _mm_loadl_epi64(vector);
}
#endif

/// Each number in a lane of its own.
template <class Narrow>
TFGRAFT_INLINE IntVector load_widened(const Narrow* from) {
  [[maybe_unused]] constexpr bool kIsSigned = static_cast<Narrow>(-1) < 0;
#if defined(__AVX512F__)
  if constexpr (sizeof(Narrow) == 2)
    return reinterpret_cast<IntVector>(
        _mm512_maskz_cvtepu16_epi32(0xffff, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
  const __m128i bytes = load_lanes_of_bytes(from);
  return reinterpret_cast<IntVector>(kIsSigned ? _mm512_maskz_cvtepi8_epi32(0xffff, bytes)
                                               : _mm512_maskz_cvtepu8_epi32(0xffff, bytes));
#elif defined(__AVX2__)
  if constexpr (sizeof(Narrow) == 2)
    return reinterpret_cast<IntVector>(_mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  const __m128i bytes = load_lanes_of_bytes(from);
  return reinterpret_cast<IntVector>(kIsSigned ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
#else
  return IntVector{from[0], from[1], from[2], from[3]};
#endif
}

/// The first `count` lanes, from 1 to all.
TFGRAFT_INLINE Vector load_bytes(const uint8_t* from, int64_t count) {
  if (count == kLanes) return to_floats(load_widened(from));
  uint8_t some[kLanes] = {};
  __builtin_memcpy(some, from, count);
  return to_floats(load_widened(some));
}

/// Rounds numbers from 0 to 255, with ties to even.
TFGRAFT_INLINE void store_bytes(uint8_t* to, Vector numbers) {
#if defined(__AVX512F__)
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm512_maskz_cvtepi32_epi8(0xffff, _mm512_maskz_cvtps_epi32(0xffff, numbers)));
#elif defined(__AVX2__)
  const __m256i integers = _mm256_cvtps_epi32(numbers);
  const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(integers), _mm256_extracti128_si256(integers, 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packus_epi16(shorts, shorts));
#else
  const auto integers = reinterpret_cast<IntVector>(numbers + kRoundingOffset);
  for (int i = 0; i < kLanes; ++i) to[i] = static_cast<uint8_t>(integers[i]);
#endif
}

TFGRAFT_INLINE void store_bytes(uint8_t* to, Vector numbers, int64_t count) {
  if (count == kLanes) return store_bytes(to, numbers);
  uint8_t all[kLanes];
  store_bytes(all, numbers);
  __builtin_memcpy(to, all, count);
}

/// The first `count` numbers of some vectors, of which only the last may be partly used.
template <int Vectors>
TFGRAFT_INLINE void store_bytes(uint8_t* to, const Vector (&numbers)[Vectors], int64_t count) {
#ifdef __AVX512F__
  // Packing interleaves the quarters of four vectors, and the permutation undoes that.
  const auto integers = [&](int i)
                            TFGRAFT_INLINE_LAMBDA { return _mm512_maskz_cvtps_epi32(0xffff, numbers[i % Vectors]); };
  const __m512i bytes =
      _mm512_packus_epi16(_mm512_packs_epi32(integers(0), integers(1)), _mm512_packs_epi32(integers(2), integers(3)));
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  static_assert(Vectors <= 4);
  _mm512_mask_storeu_epi8(to, ~uint64_t{0} >> (64 - count), _mm512_maskz_permutexvar_epi32(0xffff, order, bytes));
#else
  TFGRAFT_UNROLL
  for (int i = 0; i < Vectors - 1; ++i) store_bytes(to + (i * kLanes), numbers[i]);
  store_bytes(to + ((Vectors - 1) * kLanes), numbers[Vectors - 1], count - ((Vectors - 1) * kLanes));
#endif
}

/// Rounds the products, which fit int16.
TFGRAFT_INLINE void store_shorts(uint16_t* to, Vector numbers, Vector factors) {
  using Shorts = uint16_t __attribute__((vector_size(sizeof(Vector) / 2)));
  const auto integers = reinterpret_cast<BitVector>(multiply_add(numbers, factors, broadcast(kRoundingOffset)));
  const Shorts shorts = __builtin_convertvector(integers, Shorts);
  __builtin_memcpy(to, &shorts, sizeof shorts);
}

/// For finite numbers.
TFGRAFT_INLINE Vector load_float16(const uint16_t* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#else
  constexpr int32_t kSmallestNormal = 0x400;
  constexpr int32_t kDifferenceOfBiases = (127 - 15) << 23;
  const IntVector bits = load_widened(from);
  const IntVector size = bits & 0x7fff;
  const Vector magnitude = size < kSmallestNormal ? to_floats(size) * 0x1p-24F
                                                  : reinterpret_cast<Vector>((size << 13) + kDifferenceOfBiases);
  return bits == size ? magnitude : -magnitude;
#endif
}

TFGRAFT_INLINE Vector load_bfloat16(const uint16_t* from) {
  return reinterpret_cast<Vector>(reinterpret_cast<BitVector>(load_widened(from)) << 16);
}

}  // namespace tfgraft::native::TFGRAFT_ISA
