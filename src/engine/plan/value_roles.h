#pragma once

#include "program/program.h"

namespace tfgraft::native {

inline bool reads_only_shape(const Step& step) { return step.is_any_of<step::Shape, step::Size>(); }

/// What the planner must know of a program beforehand, whatever the sizes.
struct ValueRoles {
  /// `inputs_from_sizes` are the inputs of a stage that earlier stages have worked out from sizes and constants alone.
  explicit ValueRoles(const Program& program, const ValueIds& inputs_from_sizes = {});

  /// By step: some output is needed as a size, so the step runs while the plan is made.
  std::vector<bool> decides_sizes;
  /// By step: a size operand comes from the elements of an input, and not from sizes and constants alone.
  std::vector<bool> has_requested_sizes;
  /// The program's inputs whose elements are needed so.
  std::vector<size_t> size_inputs;
  /// By value: its one reader takes any strides, so a slice or a transpose that gives it is not copied.
  std::vector<bool> may_be_strided;
  /// For each Constant step in turn: its place among the loaded constants.
  std::vector<int64_t> constants;
  /// The program is a stage of a larger one. Its request gives the types of its inputs, and an output that is a dense
  /// part of an input stays a view of that input, and is not copied.
  bool is_stage = false;
};

}  // namespace tfgraft::native
