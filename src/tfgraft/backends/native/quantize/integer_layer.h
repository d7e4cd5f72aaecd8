// The integer form of one dense layer or convolution.
#pragma once

#include "tfgraft/backends/native/quantize/statistics.h"
#include "tfgraft/backends/native/quantize/weight_uses.h"

namespace tfgraft::lowering {

/// How a layer's weights meet its inputs.
struct LayerGeometry {
  LayerGeometry(const Draft& draft, const WeightUse& use);

  /// The input channel that a weight is multiplied by.
  int64_t input_of(int64_t position, int64_t column) const {
    return (column / columns_of_group * channels_of_group) + (position % channels_of_group);
  }
  /// Each output has one channel for its input.
  bool is_depthwise() const { return !is_dense && channels_of_group == 1 && input_channels > 1; }

  bool is_dense;
  /// For a dense layer, its depth. 0 if it is not known.
  int64_t input_channels = 0;
  int64_t channels_of_group = 1;
  int64_t columns_of_group = 1;
  /// The positions of the depth that lie side by side in the input, whatever its shape.
  int64_t segment_length = 1;
};

struct IntegerForm {
  NarrowWeight weights;
  /// Takes the place of the layer's own, unless it is no tensor.
  Tensor bias;
};

/// `inputs` may be empty. A layer that quantises each row itself can scale its inputs on the way.
IntegerForm integer_form(const Draft& draft, const WeightUse& use, LayerType type, const LayerCalibration& inputs,
                         bool quantizes_rows);

}  // namespace tfgraft::lowering
