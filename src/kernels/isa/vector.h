// All that differs between instruction sets. TFGRAFT_ISA names this build's namespace, so that no two builds of one
// function collide. For the same reason these sources call no inline function of the standard library.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "kernels/kernels.h"

#define TFGRAFT_INLINE [[gnu::always_inline]] inline
#define TFGRAFT_INLINE_LAMBDA __attribute__((always_inline))
#define TFGRAFT_UNROLL _Pragma("GCC unroll 20")

namespace tfgraft::native::TFGRAFT_ISA {

// A tile of a product holds its sums in registers, beside one row of the panel and one number of the left operand.
#if defined(__AVX512F__)
constexpr int kLanes = 16;
constexpr int kPanelVectors = 4;
constexpr int kMostPanelVectors = 4;
constexpr int tile_rows(int vectors) { return vectors == 4 ? 6 : 8; }
#elif defined(__AVX2__)
constexpr int kLanes = 8;
constexpr int kPanelVectors = 2;
constexpr int kMostPanelVectors = 3;
constexpr int tile_rows(int vectors) { return vectors == 1 ? 8 : 12 / vectors; }
#elif defined(__aarch64__)
constexpr int kLanes = 4;
constexpr int kPanelVectors = 4;
constexpr int kMostPanelVectors = 4;
constexpr int tile_rows(int vectors) { return vectors == 4 ? 5 : 8; }
#else
constexpr int kLanes = 4;
constexpr int kPanelVectors = 2;
constexpr int kMostPanelVectors = 2;
constexpr int tile_rows(int /*vectors*/) { return 4; }
#endif

/// Whether loading or storing a part of a vector costs no more than the whole.
constexpr bool kMasksLanes = kLanes == 16;

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));
using IntVector = int32_t __attribute__((vector_size(kLanes * sizeof(float))));

TFGRAFT_INLINE Vector broadcast(float number) { return number - Vector{}; }

/// Without arithmetic, which would flush a pair of 16-bit numbers that looks like a subnormal float.
TFGRAFT_INLINE Vector broadcast_bits(const float* from) {
  int32_t bits = 0;
  __builtin_memcpy(&bits, from, sizeof bits);
  return reinterpret_cast<Vector>(IntVector{} + bits);
}

TFGRAFT_INLINE Vector load(const float* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}
TFGRAFT_INLINE void store(float* to, Vector vector) { __builtin_memcpy(to, &vector, sizeof vector); }

/// True in the first `count` lanes.
TFGRAFT_INLINE IntVector first_lanes(int64_t count) {
  IntVector lanes;
  TFGRAFT_UNROLL
  for (int i = 0; i < kLanes; ++i) lanes[i] = i;
  return lanes < static_cast<int32_t>(count);
}

/// The other lanes become `filler`.
TFGRAFT_INLINE Vector only_first_lanes(Vector x, int64_t count, float filler) {
  if (count == kLanes) return x;
  return first_lanes(count) ? x : broadcast(filler);
}

/// The first `count` lanes, from 1 to all. The others load as 0.
TFGRAFT_INLINE Vector load(const float* from, int64_t count) {
#if defined(__AVX512F__)
  if (__builtin_constant_p(count) && count == kLanes) return load(from);
  return _mm512_maskz_loadu_ps((1U << count) - 1, from);
#elif defined(__AVX2__)
  if (count == kLanes) return load(from);
  return _mm256_maskload_ps(from, reinterpret_cast<__m256i>(first_lanes(count)));
#else
  if (count == kLanes) return load(from);
  Vector vector{};
  for (int64_t i = 0; i < count; ++i) vector[i] = from[i];
  return vector;
#endif
}

TFGRAFT_INLINE void store(float* to, Vector vector, int64_t count) {
  if ((!kMasksLanes || __builtin_constant_p(count)) && count == kLanes) return store(to, vector);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1U << count) - 1, vector);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(to, reinterpret_cast<__m256i>(first_lanes(count)), vector);
#else
  for (int64_t i = 0; i < count; ++i) to[i] = vector[i];
#endif
}

/// a * b + c, rounded once where the CPU can.
TFGRAFT_INLINE Vector multiply_add(Vector a, Vector b, Vector c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return (a * b) + c;
#endif
}

/// sum += a * b, in the register that holds the sum. Left to itself, g++ 12 moves a tile's sums about and spills them.
TFGRAFT_INLINE void accumulate(Vector& sum, Vector a, Vector b) {
#if defined(__AVX2__) && !defined(__clang__)
  Vector in_register = sum;
  asm("vfmadd231ps %2, %1, %0" : "+v"(in_register) : "v"(a), "v"(b));
  sum = in_register;
#else
  sum = multiply_add(a, b, sum);
#endif
}

TFGRAFT_INLINE Vector square_root(Vector x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

/// A NaN passes through all three.
#if defined(__AVX512F__)
TFGRAFT_INLINE Vector at_least(Vector x, Vector low) { return _mm512_maskz_max_ps(0xffff, low, x); }
TFGRAFT_INLINE Vector at_most(Vector x, Vector high) { return _mm512_maskz_min_ps(0xffff, high, x); }
#elif defined(__AVX2__)
TFGRAFT_INLINE Vector at_least(Vector x, Vector low) { return _mm256_max_ps(low, x); }
TFGRAFT_INLINE Vector at_most(Vector x, Vector high) { return _mm256_min_ps(high, x); }
#else
TFGRAFT_INLINE Vector at_least(Vector x, Vector low) { return low > x ? low : x; }
TFGRAFT_INLINE Vector at_most(Vector x, Vector high) { return high < x ? high : x; }
#endif
TFGRAFT_INLINE Vector clamped(Vector x, Clamp clamp) {
  return at_most(at_least(x, broadcast(clamp.low)), broadcast(clamp.high));
}

/// Each round combines every lane with one that is half as far away as in the last, so all end with the total.
TFGRAFT_INLINE Vector across_lanes(Vector total, auto combine) {
  TFGRAFT_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    Vector others;
    TFGRAFT_UNROLL
    for (int i = 0; i < kLanes; ++i) others[i] = total[i ^ distance];
    total = combine(total, others);
  }
  return total;
}

TFGRAFT_INLINE float sum_of_lanes(Vector x) {
  return across_lanes(x, [](Vector a, Vector b) TFGRAFT_INLINE_LAMBDA { return a + b; })[0];
}

/// Calls `visit(first, lanes)` for each vector. For whole ones, the compiler knows the lanes.
TFGRAFT_INLINE void for_each_vector(int64_t count, auto visit) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) visit(first, kLanes);
  if (first < count) visit(first, count - first);
}

constexpr int64_t kCacheLine = 64;

constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

void pack(MatrixView matrix, int64_t rows, int64_t columns, float* out);
void multiply(const PanelProduct& product);
void round_to_int16(const RowRounding& rounding);
void multiply_int16(const PanelProduct& product);
void multiply_unrounded(const PanelProduct& product, const float* factors);
void multiply_narrow(const PanelProduct& product, const NarrowPanel& panel);
void widen(const NarrowPanel& panel, int64_t rows, int64_t padded_columns, float* out);
int64_t multiply_in_registers(int64_t rounds);
void depthwise(const DepthwiseBand& band);
void max_pool(const float* in, const int64_t* offsets, int64_t count, float* out, int64_t columns);
void average_pool(const float* in, const int64_t* offsets, int64_t count, float* out, int64_t columns);
void max_pool_bytes(const uint8_t* in, const int64_t* offsets, int64_t count, uint8_t* out, int64_t columns);
bool winograd_input(const WinogradTile& tile, const float* image, float* transformed);
void winograd_output(const WinogradTile& tile, const float* transformed, const WinogradResult& result);
void activate(const GatedActivation& activation, float* values, int64_t rows, int64_t columns, int64_t stride);
void weigh_scores(const AttentionScores& job);
void repeat_along_rows(const float* in, float* out, int64_t rows, int64_t columns);
void step_cell(const CellStep& step);
void dot_rows(const float* matrix, int64_t stride, int64_t rows, const float* vector, int64_t depth, float* out);
int64_t reduce_segments(const SegmentReduction& job);
int64_t find_not_below(const float* scores, int64_t count, float bar, int32_t* positions);
void rank_scores(const float* scores, int64_t count, int32_t* ranks);
void multiply_integers(const IntegerProduct& product);
void finish_sums(const float* sums, int64_t rows, int64_t columns, const IntegerResult& result);
bool quantize(const float* in, uint8_t* out, int64_t count, Quantization quantization, Extremes& seen);
RowScale quantize_row(const float* in, const float* factors, uint8_t* out, int64_t count);
void dequantize(const uint8_t* in, float* out, int64_t count, Quantization quantization);
ElementwiseLoop elementwise(Operation operation, Type operand, Type result);
RowLoop along_rows(Operation operation);
ColumnLoop along_columns(Operation operation);
DoubleLoop of_doubles(Operation operation);

}  // namespace tfgraft::native::TFGRAFT_ISA
