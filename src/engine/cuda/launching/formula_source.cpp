#include "engine/cuda/launching/formula_source.h"

#include <algorithm>
#include <initializer_list>
#include <span>
#include <utility>

namespace tfgraft::native::cuda {
namespace {

template <class T>
bool is_among(T value, std::initializer_list<T> listed) {
  return std::ranges::find(listed, value) != listed.end();
}

/// Whether kernels/operations.cuh has the operation, from operands of one type. A Select's condition is not counted.
bool has_operation(Operation operation, Type operand, Type result) {
  using enum Operation;
  if (operation == Cast) return is_among(result, {Type::Float32, Type::Int32, Type::Int64, Type::Bool});
  if (is_among(operation, {Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual})) return result == Type::Bool;
  if (is_among(operation, {IsNan, IsInf, IsFinite})) return operand == Type::Float32 && result == Type::Bool;
  if (operand != result) return false;
  if (operation == Select) return true;
  if (is_among(operation, {LogicalNot, LogicalAnd, LogicalOr})) return operand == Type::Bool;
  if (is_among(operation, {Invert, BitwiseAnd, BitwiseOr, BitwiseXor, LeftShift, RightShift})) return is_index(operand);
  if (is_among(operation,
               {Abs, Neg, Square, Sign, Relu, Add, Sub, Mul, Div, Mod, FloorDiv, FloorMod, Maximum, Minimum}))
    return is_index(operand) || operand == Type::Float32;
  // The rest are for floats. An operation with a later number has no kernel until it is listed above.
  return operand == Type::Float32 && operation < Select;
}

std::span<const int> operands_in(const Instruction& instruction) {
  return std::span(instruction.operands).first(operand_count(instruction.operation));
}

bool is_softmax(Operation operation) { return operation == Operation::Softmax || operation == Operation::LogSoftmax; }

class FormulaWriter {
 public:
  FormulaWriter(const Formula& formula, std::vector<Type> inputs) : formula_(formula), inputs_(std::move(inputs)) {}

  /// The member `at` or `along`.
  std::string write() && {
    const int result = static_cast<int>(inputs_.size() + formula_.size()) - 1;
    const std::string body = statements_for(result) + "return " + name_of(result) + ";\n";
    if (std::ranges::none_of(formula_, reads_whole_rows, &Instruction::operation)) {
      return "template <class Runs>\nstatic TFGRAFT_INLINE " + type_of(result) + " at(const Runs& inputs, int i) {\n" +
             body + "}\n";
    }
    for (int value = input_count(); value <= result; ++value) add_reductions_of(value);
    return "static TFGRAFT_INLINE void along(const Row<Formula>& row) {\n" + reductions_ +
           "row.store([&](const Inputs& inputs, int i) {\n" + body + "});\n}\n";
  }

 private:
  int input_count() const { return static_cast<int>(inputs_.size()); }
  /// Null for an input.
  const Instruction* maker_of(int value) const {
    return value < input_count() ? nullptr : &formula_[value - input_count()];
  }
  static std::string name_of(int value) { return 'v' + std::to_string(value); }
  std::string type_of(int value) const { return kernel_type(maker_of(value) ? maker_of(value)->type : inputs_[value]); }

  std::string expression_for(int value) const {
    const Instruction* instruction = maker_of(value);
    if (!instruction) return "inputs." + name_of(value) + ".at[i]";
    const Operation operation = instruction->operation;
    std::string arguments;
    for (const int operand : operands_in(*instruction)) arguments += (arguments.empty() ? "" : ", ") + name_of(operand);
    if (operation == Operation::Constant) arguments = std::to_string(static_cast<uint64_t>(instruction->bits)) + "ULL";
    if (is_softmax(operation)) arguments += ", " + name_of(value) + "_peak, " + name_of(value) + "_total";
    const std::string result_type =
        operation == Operation::Constant || operation == Operation::Cast ? '<' + type_of(value) + '>' : "";
    return std::string("op::") + kOperations[static_cast<size_t>(operation)].name + result_type + '(' + arguments + ')';
  }

  /// Works out one element of a value from the inputs, and from the reductions that have been made.
  std::string statements_for(int wanted) const {
    std::vector<bool> is_needed(wanted + 1);
    is_needed[wanted] = true;
    std::string statements;
    for (int value = wanted; value >= 0; --value) {
      const Instruction* instruction = maker_of(value);
      if (!is_needed[value] || (instruction && reduces(instruction->operation))) continue;
      statements.insert(0, "const " + type_of(value) + ' ' + name_of(value) + " = " + expression_for(value) + ";\n");
      if (!instruction) continue;
      for (const int operand : operands_in(*instruction)) is_needed[operand] = true;
    }
    return statements;
  }

  void add_reduction(const std::string& name, Operation operation, int operand, const std::string& term) {
    reductions_ += "const float " + name + " = row.reduce<" + reduction_class(operation, Type::Float32) + ">(" +
                   std::to_string(reduction_count_++) + ", [&](const Inputs& inputs, int i) {\n" +
                   statements_for(operand) + "return " + term + ";\n});\n";
  }

  void add_reductions_of(int value) {
    const Operation operation = maker_of(value)->operation;
    const int operand = maker_of(value)->operands[0];
    const std::string name = name_of(value);
    if (reduces(operation)) add_reduction(name, operation, operand, name_of(operand));
    if (!is_softmax(operation)) return;
    add_reduction(name + "_peak", Operation::Max, operand, name_of(operand));
    add_reduction(name + "_total", Operation::Sum, operand, "op::Exp(" + name_of(operand) + " - " + name + "_peak)");
  }

  const Formula& formula_;
  std::vector<Type> inputs_;
  std::string reductions_;
  int reduction_count_ = 0;
};

}  // namespace

const char* kernel_type(Type type) {
  if (type == Type::Float32) return "float";
  if (type == Type::Int32) return "Int32";
  if (type == Type::Int64) return "Int64";
  return type == Type::Bool || type == Type::UInt8 ? "Byte" : nullptr;
}

const char* stored_type(Type type) {
  if (type == Type::Float16) return "StoredFloat16";
  return type == Type::BFloat16 ? "StoredBFloat16" : kernel_type(type);
}

std::string reduction_class(Operation operation, Type type) {
  using enum Operation;
  const bool is_number = is_among(type, {Type::Float32, Type::Int32, Type::Int64});
  const bool exists = (is_among(operation, {Max, Min}) && (is_number || type == Type::Bool)) ||
                      (is_among(operation, {Sum, Prod}) && is_number) || (operation == Mean && type == Type::Float32);
  if (!exists) return {};
  return std::string("op::") + kOperations[static_cast<size_t>(operation)].name + '<' + kernel_type(type) + '>';
}

bool has_source(const Formula& formula, const std::vector<Type>& inputs) {
  if (formula.empty() || formula.back().operation == Operation::Constant) return false;
  std::vector<Type> types = inputs;
  // Whether a value depends on an input. The CPU refuses a formula whose result or reduced rows do not.
  std::vector<bool> varies(inputs.size(), true);
  for (const Instruction& instruction : formula) {
    std::span<const int> operands = operands_in(instruction);
    varies.push_back(std::ranges::any_of(operands, [&](int operand) { return varies[operand]; }));
    types.push_back(instruction.type);
    if (instruction.operation == Operation::Constant) continue;
    if (instruction.operation == Operation::Select) {
      if (types[operands.front()] != Type::Bool) return false;
      operands = operands.subspan(1);
    }
    const Type type = types[operands.back()];
    if (types[operands.front()] != type || !has_operation(instruction.operation, type, instruction.type)) return false;
    if (reads_whole_rows(instruction.operation) && !varies.back()) return false;
  }
  return varies.back() && std::ranges::all_of(types, kernel_type);
}

std::string source_of(const Formula& formula, const FormulaStorage& storage) {
  std::vector<Type> types;
  std::string members;
  std::string reads;
  for (const auto& [stored, repeats] : storage.inputs) {
    const std::string number = std::to_string(types.size());
    types.push_back(kernel_type(stored) ? stored : Type::Float32);
    members.append("Vector<").append(kernel_type(types.back())).append(", kRun> v").append(number).append("; ");
    reads.append(repeats ? "place.repeated<" : "place.neighbours<").append(stored_type(stored));
    reads.append(">(").append(number).append("), ");
  }
  return "struct Formula {\nstatic constexpr int kAxes = " + std::to_string(storage.axes) +
         ", kRun = " + std::to_string(storage.run) + ";\nusing Result = " + stored_type(storage.result) +
         ";\nstruct Inputs { " + members +
         "};\nstatic TFGRAFT_INLINE Inputs read(const Place<kAxes, kRun>& place) { return {" + reads + "}; }\n" +
         FormulaWriter(formula, types).write() + "};\n";
}

std::string source_of_activation(const Formula& formula) {
  return "struct Formula {\n" + FormulaWriter(formula, {Type::Float32}).write() + "};\n";
}

std::vector<int> reduced_values(const Formula& formula) {
  std::vector<int> values;
  for (const Instruction& instruction : formula) {
    if (reads_whole_rows(instruction.operation))
      values.insert(values.end(), is_softmax(instruction.operation) ? 2 : 1, instruction.operands[0]);
  }
  return values;
}

}  // namespace tfgraft::native::cuda
