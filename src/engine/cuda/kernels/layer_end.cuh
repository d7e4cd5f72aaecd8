// What a layer does with its sums.
#pragma once

#include "operations.cuh"

namespace tfgraft::native::cuda {

/// For a layer whose activation is only its clamp. Any other but Gelu is a generated formula.
struct NoActivation {};

/// The one input of an activation, under the name that a generated formula gives it.
template <int kCount>
struct LayerSums {
  Vector<float, kCount> v0;
};

/// x times the normal distribution function. The tail of that is 2 to the power of a polynomial, to within 3e-8, which
/// takes a third of the instructions of `erff`.
struct Gelu {
  template <int kCount>
  static TFGRAFT_INLINE float at(const LayerSums<kCount>& inputs, int i) {
    constexpr float kCoefficients[] = {3.13767741e-5F,  -1.51026289e-4F, -2.14094365e-4F, 7.15273503e-3F,
                                       -5.25489485e-2F, -0.459194172F,   -1.15110639F,    -1};
    const float x = inputs.v0.at[i];
    float exponent = -2.1215827e-6F;
    TFGRAFT_UNROLL
    for (const float coefficient : kCoefficients) exponent = fmaf(exponent, fabsf(x), coefficient);
    const float tail = quick_exp2(exponent);
    return x * (x < 0 ? tail : 1 - tail);
  }
};

template <class Activation, int kCount>
TFGRAFT_INLINE Vector<float, kCount> activated(Activation /*formula*/, const LayerEnd& /*end*/,
                                               Vector<float, kCount> sums) {
  const LayerSums<kCount> inputs{sums};
  TFGRAFT_UNROLL
  for (int i = 0; i < kCount; ++i) sums.at[i] = Activation::at(inputs, i);
  return sums;
}

template <int kCount>
TFGRAFT_INLINE Vector<float, kCount> activated(NoActivation /*none*/, const LayerEnd& end, Vector<float, kCount> sums) {
  TFGRAFT_UNROLL
  for (float& sum : sums.at) sum = quick_clamp(sum, end.low, end.high);
  return sums;
}

/// Finishes up to four neighbouring channels, from `channel` on. `offset` is that of the first in the result.
template <class Activation, class Result>
TFGRAFT_INLINE void finish_layer(const LayerEnd& end, int offset, int channel, int count, Floats sums) {
  if (end.bias) sums = sums + load_floats(end.bias + channel, count);
  if (end.residual) sums = sums + load_floats(static_cast<const float*>(end.residual) + offset, count);
  store_floats(static_cast<Result*>(end.result) + offset, count, activated(Activation{}, end, sums), end.fault);
}

}  // namespace tfgraft::native::cuda
