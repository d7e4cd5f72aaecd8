#include "runtime/runner.h"

#include <stdexcept>

namespace tfgraft::runtime {

void check_sizes(std::span<const TensorSpec> specs, std::span<const Buffer> inputs) {
  if (inputs.size() != specs.size()) throw std::invalid_argument("the node's inputs do not fit its stored program");
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (fits(specs[i].sizes, inputs[i].sizes)) continue;
    throw std::invalid_argument("input " + std::to_string(i) + " has the shape " + describe(inputs[i].sizes) +
                                ", but must be " + describe(*specs[i].sizes));
  }
}

Specialization specialization_for(const Program& program, std::span<const Buffer> inputs, Mode mode) {
  Specialization specialization{.mode = mode};
  for (const Buffer& input : inputs) specialization.sizes.push_back(input.sizes);
  for (const size_t i : program.size_inputs())
    specialization.size_values.append(inputs[i].data, element_count(inputs[i].sizes) * program.inputs()[i].width);
  return specialization;
}

void run_whole(Executable& executable, std::span<const Buffer> inputs, const Allocate& allocate) {
  const std::unique_ptr<Call> call = executable.prepare(inputs);
  const std::span<const TensorSpec> specs = executable.outputs();
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].is_fixed()) call->bind_output(i, allocate(i, *specs[i].sizes));
  }
  call->run();
  call->check_values();
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].is_fixed()) continue;
    const Buffer output = call->output(i);
    std::copy_n(output.data, element_count(output.sizes) * specs[i].width, allocate(i, output.sizes));
  }
}

}  // namespace tfgraft::runtime
