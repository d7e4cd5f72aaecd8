// Activations of the form x * gate(x), each in one pass. A gate lies between 0 and 1, and is within 3e-7 of its true
// value. That is an absolute error, which takes far fewer instructions than a relative one.
#include "kernels/isa/functions.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

/// The logarithm of the normal distribution's tail is nearly a parabola. The polynomial was fitted to it from 0 to 6,
/// and keeps falling after that.
TFGRAFT_INLINE Vector normal_distribution(Vector x) {
  const Vector tail =
      power_of_two(polynomial(magnitude(x), -2.33494372e-6F, 3.37377507e-5F, -0.000161293513F, -0.000191704342F,
                              0.00712686621F, -0.0525336139F, -0.459198281F, -1.15110604F, -1.F));
  return x > 0 ? 1.F - tail : tail;
}

/// x / (1 + 2^exponent). AVX-512 divides slowly, so there a step of Newton's method refines a rough reciprocal.
TFGRAFT_INLINE Vector times_sigmoid(Vector x, Vector exponent) {
  const Vector divisor = 1.F + power_of_two(exponent);
#ifdef __AVX512F__
  const Vector rough = _mm512_maskz_rcp14_ps(0xffff, divisor);
  // An infinite divisor makes this a NaN, which the minimum replaces.
  const Vector error = at_most(broadcast(1), multiply_add(-divisor, rough, broadcast(1)));
  return x * multiply_add(rough, error, rough);
#else
  return x / divisor;
#endif
}

void replace_each(float* values, int64_t rows, int64_t columns, int64_t stride, auto function) {
  if (stride == columns) {
    columns *= rows;
    rows = 1;
  }
  for (int64_t row = 0; row < rows; ++row)
    transform(values + (row * stride), values + (row * stride), columns, function);
}

}  // namespace

void activate(const GatedActivation& activation, float* values, int64_t rows, int64_t columns, int64_t stride) {
  const auto replace = [&](auto function) { replace_each(values, rows, columns, stride, function); };
  if (activation.gate == GatedActivation::Gate::Normal)
    return replace([](Vector x) TFGRAFT_INLINE_LAMBDA { return x * normal_distribution(x); });
  if (activation.gate == GatedActivation::Gate::Ramp)
    return replace([](Vector x) TFGRAFT_INLINE_LAMBDA { return x * (clamped(x + 3.F, {0, 6}) * (1.F / 6)); });

  const Vector linear = broadcast(-kLog2OfE * activation.linear);
  const Vector cubic = broadcast(-kLog2OfE * activation.cubic);
  if (activation.cubic == 0)
    return replace([=](Vector x) TFGRAFT_INLINE_LAMBDA { return times_sigmoid(x, x * linear); });
  replace([=](Vector x) TFGRAFT_INLINE_LAMBDA { return times_sigmoid(x, x * multiply_add(x * x, cubic, linear)); });
}

}  // namespace tfgraft::native::TFGRAFT_ISA
