// The named approximations. Each is within 6e-7 of its true value, relatively, and keeps NaN, infinities and the sign
// of zero.
#pragma once

#include "kernels/isa/vector.h"

namespace tfgraft::native::TFGRAFT_ISA {

constexpr float kLog2OfE = 1.44269504F;

TFGRAFT_INLINE IntVector bits_of(Vector x) { return reinterpret_cast<IntVector>(x); }
TFGRAFT_INLINE Vector from_bits(IntVector bits) { return reinterpret_cast<Vector>(bits); }
TFGRAFT_INLINE Vector magnitude(Vector x) { return from_bits(bits_of(x) & INT32_MAX); }
TFGRAFT_INLINE Vector with_sign_of(Vector positive, Vector x) {
  return from_bits(bits_of(positive) | (bits_of(x) & INT32_MIN));
}

/// `out` may be `in`. The functions below are long chains of dependent instructions, so several vectors go at once, and
/// the compiler interleaves them.
TFGRAFT_INLINE void transform(const float* in, float* out, int64_t count, auto function) {
  constexpr int kVectors = 4;
  int64_t i = 0;
  for (; i + (kVectors * kLanes) <= count; i += kVectors * kLanes) {
    Vector results[kVectors];
    TFGRAFT_UNROLL
    for (int j = 0; j < kVectors; ++j) results[j] = function(load(in + i + (j * kLanes)));
    TFGRAFT_UNROLL
    for (int j = 0; j < kVectors; ++j) store(out + i + (j * kLanes), results[j]);
  }
  for (; i < count; i += kLanes) {
    const int64_t lanes = smaller(kLanes, count - i);
    store(out + i, function(load(in + i, lanes)), lanes);
  }
}

/// The coefficients start at the highest power.
template <class... Rest>
TFGRAFT_INLINE Vector polynomial(Vector x, float highest, Rest... rest) {
  Vector sum = broadcast(highest);
  ((sum = multiply_add(sum, x, broadcast(rest))), ...);
  return sum;
}

/// With x = n ln 2 + r, for a whole n and |r| <= ln 2 / 2, exp(x) is 2^n exp(r), and exp(r) its Taylor series.
TFGRAFT_INLINE Vector exponential(Vector x) {
  // ln 2 in two parts, of which the first has so few digits that its product with n is exact.
  constexpr float kLn2High = 0.693359375F;
  constexpr float kLn2Low = -2.12194440e-4F;
  // Adding 1.5 * 2^23 rounds to a whole number, which is then in the low bits.
  constexpr float kRounder = 12582912;
  x = clamped(x, {-104, 89});
  const Vector shifted = multiply_add(x, broadcast(kLog2OfE), broadcast(kRounder));
  const Vector n = shifted - kRounder;
  const Vector r = multiply_add(n, broadcast(-kLn2Low), multiply_add(n, broadcast(-kLn2High), x));
  const Vector series = polynomial(r, 1.F / 5040, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1.F, 1.F);
#ifdef __AVX512F__
  return _mm512_maskz_scalef_ps(0xffff, series, n);
#else
  // 2^n as two factors, since it may be past the range of one.
  constexpr int32_t kExponentBias = 127;
  constexpr int32_t kExponentUnit = 1 << 23;
  const IntVector whole = bits_of(shifted) - bits_of(broadcast(kRounder));
  const IntVector half = whole >> 1;
  return series * from_bits((half + kExponentBias) * kExponentUnit) *
         from_bits((whole - half + kExponentBias) * kExponentUnit);
#endif
}

/// 2^n 2^r, for a whole n and |r| <= 1/2. It may be 0 from -126.5 down, and infinite from 127.5 up.
TFGRAFT_INLINE Vector power_of_two(Vector x) {
  const auto near_zero = [](Vector r) TFGRAFT_INLINE_LAMBDA {
    return polynomial(r, 0.00132647423F, 0.00967151798F, 0.0555073376F, 0.24022242F, 0.693146978F, 1.F);
  };
#ifdef __AVX512F__
  const Vector r = _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT);
  return _mm512_maskz_scalef_ps(0xffff, near_zero(r), x - r);
#else
  // Adding 1.5 * 2^23 rounds to a whole number, which is then in the low bits, with the bias of a float's exponent.
  constexpr float kRounder = 12582912 + 127;
  x = clamped(x, {-127, 128});
  const Vector shifted = x + kRounder;
  using Bits = uint32_t __attribute__((vector_size(sizeof(Vector))));
  return reinterpret_cast<Vector>(reinterpret_cast<Bits>(shifted) << 23) * near_zero(x - (shifted - kRounder));
#endif
}

TFGRAFT_INLINE Vector sigmoid(Vector x) { return 1.F / (1.F + exponential(-x)); }

/// 1 - 2 / (exp(2x) + 1) loses its digits near 0, where the Taylor series serves.
TFGRAFT_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector size = magnitude(x);
  const Vector near = size * polynomial(x * x, -929569.F / 638512875.F, 21844.F / 6081075, -1382.F / 155925,
                                        62.F / 2835, -17.F / 315, 2.F / 15, -1.F / 3, 1.F);
  const Vector far = 1.F - (2.F / (power_of_two(size * (2 * kLog2OfE)) + 1.F));
  return with_sign_of(size < 0.55F ? near : far, x);
}

/// The Taylor series near 0, and elsewhere formula 7.1.26 of Abramowitz and Stegun.
TFGRAFT_INLINE Vector error_function(Vector x) {
  constexpr float kTwoOverRootPi = 1.12837917F;
  const Vector size = magnitude(x);
  const Vector square = x * x;
  const Vector near =
      size * kTwoOverRootPi *
      polynomial(square, -1.F / 75600, 1.F / 9360, -1.F / 1320, 1.F / 216, -1.F / 42, 1.F / 10, -1.F / 3, 1.F);
  const Vector t = 1.F / multiply_add(size, broadcast(0.3275911F), broadcast(1));
  const Vector tail = t * polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
  return with_sign_of(size < 0.75F ? near : multiply_add(-tail, exponential(-square), broadcast(1)), x);
}

TFGRAFT_INLINE IntVector is_number(Vector x) { return x == x; }  // NOLINT(misc-redundant-expression)

/// A NaN in either wins.
TFGRAFT_INLINE Vector maximum(Vector a, Vector b) { return is_number(b) ? at_least(a, b) : b; }
TFGRAFT_INLINE Vector minimum(Vector a, Vector b) { return is_number(b) ? at_most(a, b) : b; }

}  // namespace tfgraft::native::TFGRAFT_ISA
