#include "engine/cpu/elementwise/block_formula.h"

#include <algorithm>
#include <cstring>

#include "engine/system/memory.h"

namespace tfgraft::native {
namespace {

template <class Element>
void repeat_along_rows(const void* numbers, void* out, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row)
    std::fill_n(static_cast<Element*>(out) + (row * columns), columns, static_cast<const Element*>(numbers)[row]);
}

void repeat_along_rows(int64_t width, const void* numbers, void* out, int64_t rows, int64_t columns) {
  if (width == 1) repeat_along_rows<uint8_t>(numbers, out, rows, columns);
  if (width == 4) repeat_along_rows<uint32_t>(numbers, out, rows, columns);
  if (width == 8) repeat_along_rows<uint64_t>(numbers, out, rows, columns);
}

/// For each value, the last instruction that reads it.
std::vector<size_t> last_readers(const Formula& formula, size_t inputs) {
  std::vector<size_t> last(inputs + formula.size());
  for (size_t i = 0; i < formula.size(); ++i) {
    for (const int operand : std::span(formula[i].operands).first(operand_count(formula[i].operation)))
      last[operand] = i;
  }
  return last;
}

}  // namespace

void repeat_scalar(const void* element, int64_t width, void* out) {
  repeat_along_rows(width, element, out, 1, kMostLanes);
}

BlockFormula::Value BlockFormula::add_constant(const Instruction& instruction) {
  const int64_t first = std::ssize(constants_);
  constants_.resize(first + kMostLanes);
  for (int64_t i = 0; i < kMostLanes; ++i) {
    char* lane = reinterpret_cast<char*>(&constants_[first]) + (i * width_of(instruction.type));
    std::memcpy(lane, &instruction.bits, width_of(instruction.type));
  }
  return {instruction.type, Extent::Scalar, Value::Place::Constant, first};
}

BlockFormula::Value BlockFormula::in_scratch(Type type, Extent extent) {
  if (free_slots_.empty()) {
    free_slots_.push_back(scratch_bytes_);
    scratch_bytes_ += slot_bytes_;
  }
  const Value value{type, extent, Value::Place::Scratch, free_slots_.back()};
  free_slots_.pop_back();
  return value;
}

void BlockFormula::release(const Value& value) {
  if (value.place == Value::Place::Scratch && std::ranges::count(free_slots_, value.position) == 0)
    free_slots_.push_back(value.position);
}

BlockFormula::Pass BlockFormula::pass_for(const Instruction& instruction, const std::vector<Value>& values,
                                          const Kernels& kernels) {
  Pass pass{.operand_count = operand_count(instruction.operation)};
  const std::span operands = std::span(pass.operands).first(pass.operand_count);
  for (size_t i = 0; i < operands.size(); ++i) operands[i] = values[instruction.operands.at(i)];
  Extent extent = std::ranges::max(operands, {}, &Value::extent).extent;
  const Type type = operands.back().type;
  const Type first_type = instruction.operation == Operation::Select ? Type::Bool : type;
  require(operands.front().type == first_type && operands[operands.size() / 2].type == type,
          "the types in a formula differ");

  std::vector<Value> repeated;
  for (Value& operand : operands) {
    if (operand.extent != Extent::OnePerRow || extent != Extent::Full) continue;
    repeated.push_back(in_scratch(operand.type, Extent::Full));
    passes_.push_back({.along_rows = width_of(operand.type) == sizeof(float) ? kernels.repeat_along_rows : nullptr,
                       .operands = {operand},
                       .result = repeated.back()});
    operand = repeated.back();
  }
  if (!reads_whole_rows(instruction.operation)) {
    pass.elementwise = kernels.elementwise(instruction.operation, type, instruction.type);
  } else if (type == Type::Float32 && instruction.type == type && extent != Extent::Scalar) {
    pass.along_rows = kernels.along_rows(instruction.operation);
  }
  require(pass.elementwise || pass.along_rows, "a formula has an operation that is not for its types");
  if (reduces(instruction.operation)) extent = Extent::OnePerRow;
  pass.result = in_scratch(instruction.type, extent);
  for (const Value& value : repeated) release(value);
  return pass;
}

BlockFormula::BlockFormula(const Formula& formula, const std::vector<Input>& inputs, const Kernels& kernels,
                           int64_t most_elements)
    // A little more than they need, so that the slots do not fall on the same sets of the cache.
    : slot_bytes_(aligned(std::max(most_elements, kMostLanes) * width_of(Type::Int64)) + (5 * kAlignment)) {
  require(!formula.empty() && formula.back().operation != Operation::Constant, "a formula computes nothing");
  const std::vector<size_t> last = last_readers(formula, inputs.size());
  std::vector<Value> values;
  for (const Input& input : inputs)
    values.push_back({input.type, input.extent, Value::Place::Input, std::ssize(values)});
  for (size_t i = 0; i < formula.size(); ++i) {
    if (formula[i].operation == Operation::Constant) {
      values.push_back(add_constant(formula[i]));
      continue;
    }
    const Pass pass = pass_for(formula[i], values, kernels);
    passes_.push_back(pass);
    values.push_back(pass.result);
    for (const int operand : std::span(formula[i].operands).first(pass.operand_count)) {
      if (last[operand] == i) release(values[operand]);
    }
  }
  passes_.back().result.place = Value::Place::Out;
  result_extent_ = passes_.back().result.extent;
  require(result_extent_ != Extent::Scalar, "a formula reads no input");
}

void BlockFormula::run(const char* const* inputs, char* out, int64_t rows, int64_t columns, char* scratch) const {
  const auto address = [&](const Value& value) -> const void* {
    if (value.place == Value::Place::Input) return inputs[value.position];
    return value.place == Value::Place::Constant ? static_cast<const void*>(&constants_[value.position])
                                                 : scratch + value.position;
  };
  const std::array counts{kMostLanes, rows, rows * columns};
  for (const Pass& pass : passes_) {
    std::array<Operand, 3> operands;
    for (int i = 0; i < pass.operand_count; ++i)
      operands[i] = {address(pass.operands[i]), pass.operands[i].extent == Extent::Scalar ? 0 : 1};
    void* result = pass.result.place == Value::Place::Out ? out : scratch + pass.result.position;
    if (pass.elementwise) {
      pass.elementwise(operands.data(), result, counts[static_cast<size_t>(pass.result.extent)]);
    } else if (pass.along_rows) {
      pass.along_rows(static_cast<const float*>(operands[0].data), static_cast<float*>(result), rows,
                      std::max(pass.operands[0].extent, pass.result.extent) == Extent::Full ? columns : 1);
    } else {
      repeat_along_rows(width_of(pass.result.type), operands[0].data, result, rows, columns);
    }
  }
}

}  // namespace tfgraft::native
