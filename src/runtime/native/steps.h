// The functions that plan each kind of step in program/step_kinds.h.
#pragma once

#include <span>

#include "runtime/native/planner.h"

namespace tfgraft::native {

struct StepPlanner {
  std::string_view kind;
  /// Returns the step's outputs. Throws std::invalid_argument where TensorFlow would refuse the inputs.
  Tensors (*plan)(Planner&);
};

using StepFamily = std::span<const StepPlanner>;

StepFamily reshaping_steps();
StepFamily slicing_steps();
StepFamily indexing_steps();
StepFamily formula_steps();
StepFamily reduction_steps();
StepFamily product_steps();
StepFamily convolution_steps();
StepFamily image_steps();
StepFamily recurrence_steps();
StepFamily block_lstm_steps();
StepFamily segment_steps();
StepFamily quantization_steps();

}  // namespace tfgraft::native
