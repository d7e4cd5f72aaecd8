#pragma once

#include "tfgraft/ops/op.h"

namespace tfgraft {

/// The values that a FakeQuant op rounds to. Its range is shifted so that zero is one of them.
struct FakeQuantSteps {
  float scale;
  float inverse_scale;
  /// The number of the step that is zero.
  float zero_step;
  float low;
  float high;
};

/// One for the whole tensor, or one for each channel. Empty if the ranges are not constant, or TensorFlow refuses them.
std::vector<FakeQuantSteps> fake_quant_steps(const Site& site);
/// For `OpEntry::evaluate`.
Tensor fake_quantize(const Site& site, int output);

}  // namespace tfgraft
