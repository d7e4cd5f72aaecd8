// The element types and elementwise operations of the native engine. Programs store their numbers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tfgraft::native {

enum class Type : uint8_t { Float32, Int32, Int64, Bool, UInt8 };
constexpr Type kLastType = Type::UInt8;

constexpr int64_t width_of(Type type) {
  if (type == Type::Int64) return 8;
  return type == Type::Float32 || type == Type::Int32 ? 4 : 1;
}

/// How the numbers of a float32 constant are stored.
enum class Encoding : uint8_t { Float32, Int8, Float16, BFloat16 };

constexpr int64_t width_of(Encoding encoding) {
  if (encoding == Encoding::Float32) return 4;
  return encoding == Encoding::Int8 ? 1 : 2;
}

/// The byte b stands for (b - zero_point) * scale.
struct Quantization {
  float scale = 1;
  int32_t zero_point = 0;
};

/// Each means what TensorFlow's op of that name does.
enum class Operation : uint8_t {
  /// No operand: a scalar that the instruction holds.
  Constant,

  // One operand.
  Cast,
  LogicalNot,
  Invert,
  Abs,
  Neg,
  Square,
  Sign,
  Sqrt,
  Rsqrt,
  Reciprocal,
  Exp,
  Expm1,
  Log,
  Log1p,
  Sigmoid,
  Tanh,
  Erf,
  Erfc,
  Lgamma,
  Relu,
  Relu6,
  Elu,
  Selu,
  Softplus,
  Softsign,
  Floor,
  Ceil,
  Round,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  IsNan,
  IsInf,
  IsFinite,

  // One operand, along its last axis. The reductions leave that axis with size 1.
  Softmax,
  LogSoftmax,
  Sum,
  Mean,
  Max,
  Min,
  Prod,

  // Two operands. The second of LeakyRelu is its slope.
  Add,
  Sub,
  Mul,
  Div,
  DivNoNan,
  MulNoNan,
  Xdivy,
  Xlogy,
  Xlog1py,
  Atan2,
  Mod,
  FloorDiv,
  FloorMod,
  Maximum,
  Minimum,
  Pow,
  SquaredDifference,
  LeakyRelu,
  BitwiseAnd,
  BitwiseOr,
  BitwiseXor,
  LeftShift,
  RightShift,
  LogicalAnd,
  LogicalOr,
  Equal,
  NotEqual,
  Less,
  LessEqual,
  Greater,
  GreaterEqual,

  // Three operands.
  Select,
};
constexpr Operation kLastOperation = Operation::Select;

constexpr int operand_count(Operation operation) {
  if (operation == Operation::Constant) return 0;
  if (operation < Operation::Add) return 1;
  return operation < Operation::Select ? 2 : 3;
}
constexpr bool reads_whole_rows(Operation operation) {
  return operation >= Operation::Softmax && operation < Operation::Add;
}
constexpr bool reduces(Operation operation) { return operation >= Operation::Sum && operation < Operation::Add; }

}  // namespace tfgraft::native
