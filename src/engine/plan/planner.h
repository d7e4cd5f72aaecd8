#pragma once

#include "engine/device.h"
#include "engine/plan/value_roles.h"

namespace tfgraft::native {

/// What a plan is made for.
struct RequestShape {
  std::vector<Sizes> sizes;
  /// The bytes of the program's size inputs, one after another.
  std::string_view size_values;
  /// For each input, or for none: its strides, which are positive, or nothing if it is dense.
  std::vector<Sizes> strides;
  /// For a stage, whose program does not declare them.
  std::vector<Type> types;
};

/// Builds a plan, step by step. The function for each kind of step (step_planning.h) checks the inputs as TensorFlow
/// would, and returns views of the outputs, after adding the launches that fill them.
class Planner {
 public:
  /// `ValueRoles::constants` says which of `constants` each Constant step is. `host` runs the steps that decide sizes.
  Planner(std::span<const Constant> constants, Device& host) : constants_(constants), host_(host) {}

  /// The plan refers to the program. Throws std::invalid_argument if TensorFlow would refuse the request.
  Plan plan_program(const Program& program, const ValueRoles& roles, const RequestShape& request) &&;

  // The inputs of the step that is being planned.

  /// May be strided.
  const View& view(ValueId value) const { return values_[value]; }
  View dense(ValueId value) { return dense(view(value)); }
  /// Dense float32. With a rank of -1, any will do.
  View floats(ValueId value, int rank = -1);
  /// Dense int32 or int64.
  View indices(ValueId value);
  /// A whole float32 constant.
  View weights(ValueId value, int rank = -1) const;
  Sizes ints(SizeOperand operand) const;
  int64_t integer(SizeOperand operand) const;
  int output_count() const { return plan_.costs.back().step->output_count; }

  // Its outputs.

  View allocate(Type type, Sizes sizes);
  /// Integers that the plan itself holds.
  View known_ints(Type type, Sizes sizes, const Sizes& numbers);
  View known_zero(Type type) { return known(type, {}, nullptr); }
  /// The view itself if it is dense, and else a copy.
  View dense(const View& view);

  void add(launch::Kind launch);
  /// Between views of equal type and sizes.
  void add_copy(View from, View to);
  /// For a launch that rounds numbers to bytes.
  RangeSlot watch(const std::optional<TrustedRange>& range);
  void count_multiply_adds(const Sizes& factors);

 private:
  View add_buffer(Type type, Sizes sizes, Buffer::Home home, int64_t position);
  View known(Type type, Sizes sizes, const void* elements);
  /// Null unless the elements are at hand while the plan is made.
  char* elements_of(BufferId buffer) const;
  void add_step(const Step& step, const ValueRoles& roles);
  void limit_growth(const Step& step) const;
  void run_now(std::span<const Launch> launches);
  int64_t bytes_moved_by(const Launch& launch) const;
  View add_input(Type type, const Sizes& sizes, const Sizes& strides, int64_t position);
  void add_output(const Boundary& output, int64_t position);

  std::span<const Constant> constants_;
  Device& host_;
  Plan plan_;
  Views values_;
  /// Of the step that is being planned.
  std::optional<size_t> cost_;
  bool runs_while_planning_ = false;
};

}  // namespace tfgraft::native
