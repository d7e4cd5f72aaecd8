#pragma once

#include "runtime/native/chains.h"

namespace tfgraft::native {

using WindowAxes = std::vector<WindowAxis>;

/// For an image with channels last. Reads the step's strides, dilations and padding, as TensorFlow's ops have them.
std::vector<WindowAxis> window_axes(const Step& step, const Sizes& image, const Sizes& window);

/// For pieces that are the output rows of one image after another, where an input row has `row_length` elements.
Piecewise::Reads reads_rows_under(const WindowAxis& down, int64_t row_length);

/// [rows, the output of each axis, channels]
Sizes output_sizes(int64_t rows, const std::vector<WindowAxis>& axes, int64_t channels);

}  // namespace tfgraft::native
