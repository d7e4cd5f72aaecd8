#pragma once

#include "runtime/native/layer.h"
#include "runtime/native/window.h"

namespace tfgraft::native {

/// For two spatial axes and no residual. It needs no padded copy, and reads its weights where they are.
void add_depthwise(Planner& planner, const Tensor& image, const std::vector<WindowAxis>& axes,
                   const LayerOutput& output);
/// What that does for an image of bytes.
void add_integer_depthwise(Planner& planner, const Tensor& image, const WindowAxes& axes, const LayerOutput& output);

}  // namespace tfgraft::native
