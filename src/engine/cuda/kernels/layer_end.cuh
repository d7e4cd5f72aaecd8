// What a layer does with its sums.
#pragma once

#include "operations.cuh"

namespace tfgraft::native::cuda {

/// For a layer whose activation is only its clamp. Any other activation is a generated formula.
struct NoActivation {};

/// The one input of an activation, under the name that a generated formula gives it.
template <int kCount>
struct LayerSums {
  Vector<float, kCount> v0;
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
