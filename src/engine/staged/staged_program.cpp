// Prepares a staged program. call.cpp runs it.
#include "engine/staged/staged_program.h"

namespace tfgraft::native {
namespace {

constexpr size_t kMostPlansOfStage = 64;

}  // namespace

StagedProgram::StagedProgram(const LoadedProgram& loaded) : loaded_(loaded) {
  find_constants();
  prepare_host_ops();
  stages_ = cut_into_stages(loaded.program(), [this](const Step& step, int output) -> bool {
    return host_ops_.at(&step).sizes_are_data[output];
  });
  if (loaded.uncalibrated()) {
    uncalibrated_ = std::make_unique<StagedProgram>(*loaded.uncalibrated());
    require_well_formed(uncalibrated_->is_one_plan() == is_one_plan());
  }
  if (is_one_plan()) return;
  for (size_t i = 0; i < stages_.planned_count; ++i) plans_.emplace_back(kMostPlansOfStage);
  // A value that a malformed program reads before it is made gets this register, which stays empty.
  register_count_ = 1;
  homes_.assign(constant_steps_.size(), size_t{0});
  for (size_t input = 0; input < loaded.program().inputs.size(); ++input) homes_[input] = register_count_++;
  number_registers(stages_.main);
}

void StagedProgram::find_constants() {
  constant_steps_.resize(loaded_.program().inputs.size());
  int64_t count = 0;
  for (const Step& step : loaded_.program().steps) {
    const auto* constant = step.as<step::Constant>();
    constant_steps_.resize(constant_steps_.size() + step.output_count, {constant, constant ? count++ : 0});
  }
}

const HeldValue* StagedProgram::constant(ValueId value) {
  const auto [step, number] = constant_steps_[value];
  if (!step) return nullptr;
  const auto [entry, is_new] = constants_.try_emplace(value);
  HostTensor& tensor = entry->second.tensor;
  const Constant& loaded = loaded_.constants()[number];
  if (is_new && loaded.narrow) {
    tensor = HostTensor::allocate(Type::Float32, step->sizes);
    loaded.narrow->widen(0, tensor.elements<float>());
  } else if (is_new) {
    tensor = {loaded.type, step->sizes, const_cast<char*>(loaded.bytes.data())};
  }
  return &entry->second;
}

void StagedProgram::prepare_host_ops() {
  for (const Step& step : loaded_.program().steps) {
    const auto* host = step.as<step::Host>();
    if (!host) continue;
    std::vector<const HostTensor*> constants;
    for (const ValueId input : host->inputs) constants.push_back(constant(input) ? &constant(input)->tensor : nullptr);
    try {
      host_ops_.emplace(&step, prepare_host_op({host->op, host->attributes, constants, step.output_count}));
    } catch (const std::invalid_argument& error) {
      blame(step, error);
    }
  }
}

void StagedProgram::number_registers(const Block& block) {
  const auto add_registers = [this](const ValueIds& values) {
    for (const ValueId value : values) homes_[value] = register_count_++;
  };
  const auto add_constants = [this](const ValueIds& values) {
    for (const ValueId value : values) {
      if (const HeldValue* held = constant(value)) homes_[value] = held;
    }
  };
  for (const Stage& stage : block.stages) {
    add_registers(stage.outputs);
    add_constants(stage.inputs);
    if (const auto* loop = std::get_if<stage::Loop>(&stage.kind)) {
      add_registers(loop->carried);
      number_registers(loop->condition);
      number_registers(loop->body);
    }
    if (const auto* branches = std::get_if<stage::Branches>(&stage.kind)) {
      for (const Block& branch : branches->branches) number_registers(branch);
    }
  }
  add_constants(block.results);
}

}  // namespace tfgraft::native
