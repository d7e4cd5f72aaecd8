// The elementwise operations and the reductions, with the meaning that kernels/isa/elementwise.cpp gives them on the
// CPU. Generated formulas call them by their names in program/operation.h.
#pragma once

#include "vectors.cuh"

namespace tfgraft::native::cuda {

template <class T>
struct Limits;
template <>
struct Limits<Byte> {
  // Only bools are reduced.
  static constexpr Byte kLowest = 0;
  static constexpr Byte kHighest = 1;
};
template <>
struct Limits<Int32> {
  using Unsigned = unsigned;
  static constexpr Int32 kHighest = 0x7fffffff;
  static constexpr Int32 kLowest = -kHighest - 1;
};
template <>
struct Limits<Int64> {
  using Unsigned = unsigned long long;
  static constexpr Int64 kHighest = 0x7fffffffffffffff;
  static constexpr Int64 kLowest = -kHighest - 1;
};
template <>
struct Limits<float> {
  static constexpr float kHighest = kLargestFloat;
  static constexpr float kLowest = -kLargestFloat;
};

template <class T>
constexpr bool kIsFloat = false;
template <>
constexpr bool kIsFloat<float> = true;

/// Unsigned arithmetic wraps, and signed arithmetic need not.
template <class T>
TFGRAFT_INLINE auto wrapping(T x) {
  return static_cast<typename Limits<T>::Unsigned>(x);
}
TFGRAFT_INLINE float wrapping(float x) { return x; }

/// Arithmetic reads a subnormal number as zero, but a function that takes its bits apart may not.
TFGRAFT_INLINE float flushed(float x) { return (bits_of(x) & 0x7f800000) == 0 ? copysignf(0, x) : x; }

/// As TensorFlow has it: from 0 to one less than the bits of the type.
template <class T>
TFGRAFT_INLINE T shift_distance(T distance) {
  return clamped<T>(distance, 0, (8 * sizeof(T)) - 1);
}

namespace op {

template <class T>
TFGRAFT_INLINE T Constant(unsigned long long bits) {
  if constexpr (kIsFloat<T>) {
    return from_bits(static_cast<unsigned>(bits));
  } else {
    return static_cast<T>(bits);
  }
}

/// As x86 converts: a NaN, or a number out of range, becomes the lowest integer. The only bytes it makes are bools.
template <class To, class From>
TFGRAFT_INLINE To Cast(From x) {
  if constexpr (sizeof(To) == 1) {
    return x != 0;
  } else if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    constexpr To kLowest = Limits<To>::kLowest;
    constexpr float kLimit = -static_cast<float>(kLowest);
    return x >= -kLimit && x < kLimit ? static_cast<To>(x) : kLowest;
  } else {
    return static_cast<To>(x);
  }
}

// clang-format off

// For every type.
template <class T> TFGRAFT_INLINE T Select(Byte condition, T chosen, T other) { return condition != 0 ? chosen : other; }
template <class T> TFGRAFT_INLINE Byte Equal(T a, T b) { return a == b; }
template <class T> TFGRAFT_INLINE Byte NotEqual(T a, T b) { return a != b; }
template <class T> TFGRAFT_INLINE Byte Less(T a, T b) { return a < b; }
template <class T> TFGRAFT_INLINE Byte LessEqual(T a, T b) { return a <= b; }
template <class T> TFGRAFT_INLINE Byte Greater(T a, T b) { return a > b; }
template <class T> TFGRAFT_INLINE Byte GreaterEqual(T a, T b) { return a >= b; }

// For floats and integers. In a maximum or minimum, a NaN in either wins.
template <class T> TFGRAFT_INLINE T Neg(T x) { return -wrapping(x); }
template <class T> TFGRAFT_INLINE T Add(T a, T b) { return wrapping(a) + wrapping(b); }
template <class T> TFGRAFT_INLINE T Sub(T a, T b) { return wrapping(a) - wrapping(b); }
template <class T> TFGRAFT_INLINE T Mul(T a, T b) { return wrapping(a) * wrapping(b); }
template <class T> TFGRAFT_INLINE T Square(T x) { return Mul(x, x); }
template <class T> TFGRAFT_INLINE T Relu(T x) { return larger<T>(x, 0); }
template <class T> TFGRAFT_INLINE T Maximum(T a, T b) { return b == b ? larger(a, b) : b; }
template <class T> TFGRAFT_INLINE T Minimum(T a, T b) { return b == b ? smaller(a, b) : b; }

// For integers. The compiler gives us only positive divisors, and any other gives 0.
template <class T> TFGRAFT_INLINE T Abs(T x) { return x < 0 ? Neg(x) : x; }
template <class T> TFGRAFT_INLINE T Sign(T x) { return clamped<T>(x, -1, 1); }
template <class T> TFGRAFT_INLINE T Div(T a, T b) { return b > 0 ? a / b : 0; }
template <class T> TFGRAFT_INLINE T Mod(T a, T b) { return b > 0 ? a % b : 0; }
template <class T> TFGRAFT_INLINE T FloorDiv(T a, T b) { return Div(a, b) - (Mod(a, b) < 0 ? 1 : 0); }
template <class T> TFGRAFT_INLINE T FloorMod(T a, T b) { return Mod(a, b) + (Mod(a, b) < 0 ? b : 0); }
template <class T> TFGRAFT_INLINE T Invert(T x) { return ~x; }
template <class T> TFGRAFT_INLINE T BitwiseAnd(T a, T b) { return a & b; }
template <class T> TFGRAFT_INLINE T BitwiseOr(T a, T b) { return a | b; }
template <class T> TFGRAFT_INLINE T BitwiseXor(T a, T b) { return a ^ b; }
template <class T> TFGRAFT_INLINE T LeftShift(T a, T b) { return wrapping(a) << shift_distance(b); }
template <class T> TFGRAFT_INLINE T RightShift(T a, T b) { return a >> shift_distance(b); }

// clang-format on

// For bools.
TFGRAFT_INLINE Byte LogicalNot(Byte x) { return x == 0; }
TFGRAFT_INLINE Byte LogicalAnd(Byte a, Byte b) { return a != 0 && b != 0; }
TFGRAFT_INLINE Byte LogicalOr(Byte a, Byte b) { return a != 0 || b != 0; }

// For floats.
TFGRAFT_INLINE Byte IsNan(float x) { return x != x; }
TFGRAFT_INLINE Byte IsInf(float x) { return fabsf(x) > kLargestFloat; }
TFGRAFT_INLINE Byte IsFinite(float x) { return is_finite(x); }
TFGRAFT_INLINE float Abs(float x) { return fabsf(x); }
TFGRAFT_INLINE float Sign(float x) { return fabsf(x) > 0 ? copysignf(1, x) : fabsf(x); }
TFGRAFT_INLINE float Sqrt(float x) { return sqrtf(flushed(x)); }
TFGRAFT_INLINE float Rsqrt(float x) { return 1 / Sqrt(x); }
TFGRAFT_INLINE float Reciprocal(float x) { return 1 / x; }
TFGRAFT_INLINE float Exp(float x) { return expf(x); }
TFGRAFT_INLINE float Expm1(float x) { return expm1f(x); }
TFGRAFT_INLINE float Log(float x) { return logf(flushed(x)); }
TFGRAFT_INLINE float Log1p(float x) { return log1pf(x); }
TFGRAFT_INLINE float Sigmoid(float x) { return 1 / (1 + expf(-x)); }
TFGRAFT_INLINE float Tanh(float x) { return tanhf(x); }
TFGRAFT_INLINE float Erf(float x) { return erff(x); }
TFGRAFT_INLINE float Erfc(float x) { return erfcf(x); }
TFGRAFT_INLINE float Lgamma(float x) { return lgammaf(flushed(x)); }
TFGRAFT_INLINE float Relu6(float x) { return clamped<float>(x, 0, 6); }
TFGRAFT_INLINE float LeakyRelu(float x, float slope) { return x > 0 ? x : x * slope; }
TFGRAFT_INLINE float Elu(float x) { return x < 0 ? expm1f(x) : x; }
TFGRAFT_INLINE float Softsign(float x) { return x / (fabsf(x) + 1); }
TFGRAFT_INLINE float Floor(float x) { return floorf(flushed(x)); }
TFGRAFT_INLINE float Ceil(float x) { return ceilf(flushed(x)); }
TFGRAFT_INLINE float Round(float x) { return rintf(x); }
TFGRAFT_INLINE float Sin(float x) { return sinf(x); }
TFGRAFT_INLINE float Cos(float x) { return cosf(x); }
TFGRAFT_INLINE float Tan(float x) { return tanf(x); }
TFGRAFT_INLINE float Asin(float x) { return asinf(x); }
TFGRAFT_INLINE float Acos(float x) { return acosf(x); }
TFGRAFT_INLINE float Atan(float x) { return atanf(x); }
TFGRAFT_INLINE float Sinh(float x) { return sinhf(x); }
TFGRAFT_INLINE float Cosh(float x) { return coshf(x); }
TFGRAFT_INLINE float Asinh(float x) { return asinhf(x); }
TFGRAFT_INLINE float Acosh(float x) { return acoshf(x); }
TFGRAFT_INLINE float Atanh(float x) { return atanhf(x); }
TFGRAFT_INLINE float Atan2(float a, float b) { return atan2f(flushed(a), flushed(b)); }
TFGRAFT_INLINE float Pow(float a, float b) { return powf(flushed(a), flushed(b)); }
TFGRAFT_INLINE float Div(float a, float b) { return a / b; }
TFGRAFT_INLINE float DivNoNan(float a, float b) { return b == 0 ? 0 : a / b; }
TFGRAFT_INLINE float MulNoNan(float a, float b) { return b == 0 ? 0 : a * b; }
TFGRAFT_INLINE float Xdivy(float a, float b) { return a == 0 ? 0 : a / b; }
TFGRAFT_INLINE float Xlogy(float a, float b) { return a == 0 ? 0 : a * Log(b); }
TFGRAFT_INLINE float Xlog1py(float a, float b) { return a == 0 ? 0 : a * log1pf(b); }
TFGRAFT_INLINE float SquaredDifference(float a, float b) { return Square(a - b); }
TFGRAFT_INLINE float FloorDiv(float a, float b) { return floorf(a / b); }
TFGRAFT_INLINE float Mod(float a, float b) { return fmodf(flushed(a), flushed(b)); }

/// It has the sign of the divisor.
TFGRAFT_INLINE float FloorMod(float a, float b) {
  const float rest = Mod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

TFGRAFT_INLINE float Selu(float x) {
  constexpr float kScale = 1.05070099F;
  constexpr float kScaledAlpha = 1.75809934F;
  return x < 0 ? kScaledAlpha * expm1f(x) : kScale * x;
}

TFGRAFT_INLINE float Softplus(float x) {
  // Past this, the result is x or exp(x) to the last bit.
  constexpr float kThreshold = 13.9423847F;
  if (x > kThreshold) return x;
  return x < -kThreshold ? expf(x) : log1pf(expf(x));
}

/// `peak` is the row's maximum, and `total` the sum of exp(x - peak) along it.
TFGRAFT_INLINE float Softmax(float x, float peak, float total) { return expf(x - peak) * (1 / total); }
TFGRAFT_INLINE float LogSoftmax(float x, float peak, float total) { return (x - peak) - logf(total); }

// Reductions.

template <class T>
struct Reduction {
  using Number = T;
  static TFGRAFT_INLINE T finish(T total, int /*terms*/) { return total; }
};

template <class T>
struct Sum : Reduction<T> {
  static TFGRAFT_INLINE T identity() { return 0; }
  static TFGRAFT_INLINE T combine(T a, T b) { return Add(a, b); }
};

template <class T>
struct Mean : Sum<T> {
  static TFGRAFT_INLINE T finish(T total, int terms) { return total / terms; }
};

template <class T>
struct Prod : Reduction<T> {
  static TFGRAFT_INLINE T identity() { return 1; }
  static TFGRAFT_INLINE T combine(T a, T b) { return Mul(a, b); }
};

template <class T>
struct Max : Reduction<T> {
  static TFGRAFT_INLINE T identity() {
    if constexpr (kIsFloat<T>) return -infinity();
    return Limits<T>::kLowest;
  }
  static TFGRAFT_INLINE T combine(T a, T b) { return Maximum(a, b); }
};

template <class T>
struct Min : Reduction<T> {
  static TFGRAFT_INLINE T identity() {
    if constexpr (kIsFloat<T>) return infinity();
    return Limits<T>::kHighest;
  }
  static TFGRAFT_INLINE T combine(T a, T b) { return Minimum(a, b); }
};

}  // namespace op
}  // namespace tfgraft::native::cuda
