// Where the windows of a convolution or a pooling lie, with channels last.
#pragma once

#include "engine/plan/launches.h"

namespace tfgraft::native {

/// `window` has the taps along each spatial axis. Throws std::invalid_argument where TensorFlow would refuse.
WindowAxes window_axes(const Sliding& sliding, const Sizes& image, const Sizes& window);
/// [rows, the output of each axis, channels]
Sizes output_sizes(int64_t rows, const WindowAxes& axes, int64_t channels);

}  // namespace tfgraft::native
