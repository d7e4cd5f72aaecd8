// The activations of float64, each within 4 ulps.
#include "kernels/isa/vector.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

using Reals = double __attribute__((vector_size(sizeof(Vector))));
using RealBits = int64_t __attribute__((vector_size(sizeof(Vector))));
constexpr int64_t kReals = sizeof(Reals) / sizeof(double);

TFGRAFT_INLINE Reals power_of_two(RealBits exponent) {
  constexpr int kExponentBias = 1023;
  constexpr int kFractionBits = 52;
  return reinterpret_cast<Reals>((exponent + kExponentBias) << kFractionBits);
}

/// exp(x) = 2^whole * (1 + rest)
struct SplitExponential {
  RealBits whole;
  Reals rest;
};

/// With x = n ln 2 + r, for a whole n and |r| <= ln 2 / 2, the rest is the Taylor series of exp(r) - 1.
TFGRAFT_INLINE SplitExponential split_exponential(Reals x) {
  // ln 2 in two parts, of which the first has so few digits that its product with n is exact.
  constexpr double kHighPart = 0.693145751953125;
  constexpr double kLowPart = 1.42860682030941723212e-6;
  // Adding 1.5 * 2^52 rounds to a whole number, which is then in the low bits.
  const Reals rounder = Reals{} + 6755399441055744.0;
  const Reals shifted = (x * 1.4426950408889634) + rounder;
  const Reals n = shifted - rounder;
  const Reals r = (x - (n * kHighPart)) - (n * kLowPart);
  constexpr int kLastPower = 13;
  double coefficient = 1.0 / 6227020800;
  Reals series = Reals{} + coefficient;
  TFGRAFT_UNROLL
  for (int power = kLastPower; power > 2; --power) series = (series * r) + (coefficient *= power);
  return {reinterpret_cast<RealBits>(shifted) - reinterpret_cast<RealBits>(rounder), r + (series * r * r)};
}

/// A NaN passes through.
TFGRAFT_INLINE Reals between(Reals x, double low, double high) {
  x = x < low ? Reals{} + low : x;
  return x > high ? Reals{} + high : x;
}

TFGRAFT_INLINE Reals exponential_of_reals(Reals x) {
  const auto [whole, rest] = split_exponential(between(x, -746, 710));
  // 2^whole as two factors, since it may be past the range of one.
  return (1 + rest) * power_of_two(whole >> 1) * power_of_two(whole - (whole >> 1));
}

TFGRAFT_INLINE Reals sigmoid_of_reals(Reals x) {
  const Reals small = exponential_of_reals(x < 0 ? x : -x);
  return (x < 0 ? small : Reals{} + 1) / (1 + small);
}

/// tanh(x) = expm1(2x) / (expm1(2x) + 2)
TFGRAFT_INLINE Reals tanh_of_reals(Reals x) {
  const RealBits sign = reinterpret_cast<RealBits>(x) & INT64_MIN;
  const auto magnitude = reinterpret_cast<Reals>(reinterpret_cast<RealBits>(x) ^ sign);
  const auto [whole, rest] = split_exponential(between(2 * magnitude, 0, 40));
  const Reals grown = (power_of_two(whole) * rest) + (power_of_two(whole) - 1);
  return reinterpret_cast<Reals>(reinterpret_cast<RealBits>(grown / (grown + 2)) | sign);
}

template <Reals (*Function)(Reals)>
void map_reals(const double* in, double* out, int64_t count) {
  const auto map_some = [&](int64_t first, int64_t numbers) TFGRAFT_INLINE_LAMBDA {
    Reals x{};
    __builtin_memcpy(&x, in + first, numbers * sizeof(double));
    x = Function(x);
    __builtin_memcpy(out + first, &x, numbers * sizeof(double));
  };
  int64_t first = 0;
  for (; first + kReals <= count; first += kReals) map_some(first, kReals);
  if (first < count) map_some(first, count - first);
}

}  // namespace

DoubleLoop of_doubles(Operation operation) {
  switch (operation) {
    case Operation::Exp: return map_reals<exponential_of_reals>;
    case Operation::Sigmoid: return map_reals<sigmoid_of_reals>;
    case Operation::Tanh: return map_reals<tanh_of_reals>;
    default: return nullptr;
  }
}

}  // namespace tfgraft::native::TFGRAFT_ISA
