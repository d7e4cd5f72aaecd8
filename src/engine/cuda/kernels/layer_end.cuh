// What a layer does with its sums.
#pragma once

#include "operations.cuh"

namespace tfgraft::native::cuda {

/// For a layer whose activation is only its clamp. Any other activation is a generated formula.
struct NoActivation {
  template <class Element>
  static TFGRAFT_INLINE float at(const Element& sum) {
    return sum.template input<float>(0);
  }
};

/// The one input of an activation.
struct LayerSum {
  float value;

  template <class T>
  TFGRAFT_INLINE T input(int /*number*/) const {
    return value;
  }
};

/// Finishes up to four neighbouring channels, from `channel` on. `offset` is that of the first in the result.
template <class Activation>
TFGRAFT_INLINE void finish_layer(const LayerEnd& end, int offset, int channel, int count, Floats sums) {
  if (end.bias) sums = sums + load_floats(end.bias + channel, count);
  if (end.residual) sums = sums + load_floats(end.residual + offset, count);
  TFGRAFT_UNROLL
  for (float& sum : sums.at) sum = clamped(Activation::at(LayerSum{sum}), end.low, end.high);
  store_floats(end.result + offset, count, sums);
}

}  // namespace tfgraft::native::cuda
