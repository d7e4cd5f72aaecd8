#include "program/records.h"

#include "program/byte_stream.h"

namespace tfgraft::native {
namespace {

constexpr int64_t kMostValues = 1 << 24;

class Writer : ByteWriter {
 public:
  std::string write(const ProgramRecord& program) {
    list(program.inputs, &Writer::boundary);
    list(program.steps, &Writer::step);
    list(program.outputs, &Writer::boundary);
    if (!program.uncalibrated.empty()) text(program.uncalibrated);
    return take();
  }

 private:
  template <class Item>
  void list(const std::vector<Item>& items, void (Writer::*write_one)(const Item&)) {
    number(std::ssize(items));
    for (const Item& item : items) (this->*write_one)(item);
  }

  void boundary(const Boundary& boundary) {
    number(static_cast<int64_t>(boundary.type));
    number(boundary.sizes ? 1 : 0);
    if (boundary.sizes) numbers(*boundary.sizes);
    number(boundary.value);
  }

  void instruction(const Instruction& instruction) {
    number(static_cast<int64_t>(instruction.operation));
    number(static_cast<int64_t>(instruction.type));
    for (int i = 0; i < operand_count(instruction.operation); ++i) number(instruction.operands.at(i));
    number(static_cast<int64_t>(instruction.shape_rule));
    number(instruction.bits);
  }

  void step(const StepRecord& step) {
    text(step.kind);
    numbers(step.inputs);
    number(step.output_count);
    number(std::ssize(step.numbers));
    for (const auto& [name, values] : step.numbers) {
      text(name);
      numbers(values);
    }
    number(std::ssize(step.texts));
    for (const auto& [name, value] : step.texts) {
      text(name);
      text(value);
    }
    list(step.formula, &Writer::instruction);
  }
};

class Reader : ByteReader {
 public:
  explicit Reader(std::string_view bytes) : ByteReader(bytes) {}

  ProgramRecord read() {
    ProgramRecord program;
    for (int64_t i = length(); i > 0; --i) program.inputs.push_back(boundary(1));
    int64_t values = std::ssize(program.inputs);
    for (int64_t i = length(); i > 0; --i) {
      values += program.steps.emplace_back(step(values)).output_count;
      require_well_formed(values < kMostValues);
    }
    for (int64_t i = length(); i > 0; --i) program.outputs.push_back(boundary(values));
    if (!is_at_end()) program.uncalibrated = text();
    require_well_formed(is_at_end());
    return program;
  }

 private:
  Boundary boundary(int64_t values) {
    Boundary boundary{up_to(kLastType)};
    if (below(2) == 1) boundary.sizes = numbers();
    boundary.value = below(values);
    return boundary;
  }

  Instruction instruction() {
    Instruction instruction{up_to(kLastOperation), up_to(kLastType)};
    for (int i = 0; i < operand_count(instruction.operation); ++i) instruction.operands.at(i) = below(kMostValues);
    instruction.shape_rule = up_to(ShapeRule::Bias);
    instruction.bits = number();
    return instruction;
  }

  StepRecord step(int64_t values) {
    StepRecord step{text()};
    for (int64_t i = length(); i > 0; --i) step.inputs.push_back(below(values));
    step.output_count = below(kMostValues);
    for (int64_t i = length(); i > 0; --i) {
      const std::string name = text();
      step.numbers[name] = numbers();
    }
    for (int64_t i = length(); i > 0; --i) {
      const std::string name = text();
      step.texts[name] = text();
    }
    for (int64_t i = length(); i > 0; --i) step.formula.push_back(instruction());
    return step;
  }
};

}  // namespace

std::string to_bytes(const ProgramRecord& program) { return Writer().write(program); }
ProgramRecord from_bytes(std::string_view bytes) { return Reader(bytes).read(); }

}  // namespace tfgraft::native
