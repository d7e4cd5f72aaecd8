#include "engine/plan/value_roles.h"

namespace tfgraft::native {
namespace {

bool takes_strided_views(const Step& step) {
  using namespace step;
  return step.is_any_of<Transpose, Reverse, Slice, StridedSlice, Split, UnevenSplit, Unpack, Concat, Pack, BatchProduct,
                        Einsum, Attention>();
}

std::vector<bool> find_requested_sizes(const Program& program, const ValueIds& inputs_from_sizes) {
  std::vector<bool> has_requested_sizes;
  std::vector<bool> is_data(program.inputs.size(), true);
  for (const ValueId input : inputs_from_sizes) is_data[input] = false;
  for (const Step& step : program.steps) {
    const std::vector<bool> size_operands = step.size_operands();
    bool reads_data = false;
    bool is_requested = false;
    for (size_t slot = 0; const ValueId input : step.inputs()) {
      reads_data |= is_data[input];
      is_requested |= size_operands[slot++] && is_data[input];
    }
    has_requested_sizes.push_back(is_requested);
    is_data.resize(is_data.size() + step.output_count, reads_data && !reads_only_shape(step));
  }
  return has_requested_sizes;
}

}  // namespace

/// Walks back from each size operand. A Shape ends the walk, since it reads no elements.
ValueRoles::ValueRoles(const Program& program, const ValueIds& inputs_from_sizes)
    : decides_sizes(program.steps.size()), has_requested_sizes(find_requested_sizes(program, inputs_from_sizes)) {
  size_t end = program.inputs.size();
  for (const Step& step : program.steps) {
    end += step.output_count;
    if (step.as<step::Constant>()) constants.push_back(std::ssize(constants));
  }
  std::vector<bool> is_size(end);
  std::vector<bool> is_read(end);
  may_be_strided.assign(end, true);
  for (const Boundary& output : program.outputs) may_be_strided[output.value] = false;
  for (size_t i = program.steps.size(); i-- > 0;) {
    const Step& step = program.steps[i];
    const size_t first = end - step.output_count;
    for (size_t value = first; value < end; ++value) decides_sizes[i] = decides_sizes[i] || is_size[value];
    end = first;
    if (reads_only_shape(step)) continue;
    const std::vector<bool> size_operands = step.size_operands();
    for (size_t slot = 0; const ValueId input : step.inputs()) {
      if (size_operands[slot++] || decides_sizes[i]) is_size[input] = true;
      if (is_read[input] || !takes_strided_views(step)) may_be_strided[input] = false;
      is_read[input] = true;
    }
  }
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    if (is_size[i]) size_inputs.push_back(i);
  }
}

}  // namespace tfgraft::native
