// The encodings of weights, and the elementwise operations of the native engine. Programs store their numbers.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>

#include "program/type.h"

namespace tfgraft::native {

/// How the numbers of a float32 constant are stored.
enum class Encoding : uint8_t { Float32 = 0, Int8 = 1, Float16 = 2, BFloat16 = 3, Int16 = 4, Int4 = 5 };

/// So many neighbours along the depth share a byte of scale in int4.
constexpr int64_t kInt4Group = 32;

/// What so many numbers take. In int4 they are whole groups, with their scales.
constexpr int64_t encoded_bytes(int64_t count, Encoding encoding) {
  if (encoding == Encoding::Int4) return (count / 2) + (count / kInt4Group);
  if (encoding == Encoding::Float32) return 4 * count;
  return encoding == Encoding::Int8 ? count : 2 * count;
}

/// Not for int4.
constexpr int64_t width_of(Encoding encoding) { return encoded_bytes(1, encoding); }

/// The byte b stands for (b - zero_point) * scale.
struct Quantization {
  float scale = 1;
  int32_t zero_point = 0;
};

/// Limits on a layer's results. A NaN passes.
struct Clamp {
  float low = -INFINITY;
  float high = INFINITY;
};

/// An activation of the form x * gate(x).
struct GatedActivation {
  enum class Gate : uint8_t {
    /// sigmoid(linear * x + cubic * x^3), which makes Swish, and GELU as it is spelt with a Tanh.
    Sigmoid,
    /// The normal distribution function, which makes GELU.
    Normal,
    /// relu6(x + 3) / 6, which makes hard Swish.
    Ramp,
  };

  Gate gate;
  float linear = 0;
  float cubic = 0;
};

/// Each means what TensorFlow's op of that name does. Stored programs hold these numbers, so they never change: a new
/// operation takes the next one, and a row at the end of `kOperations`.
enum class Operation : uint8_t {
  Constant = 0,
  Cast = 1,
  LogicalNot = 2,
  Invert = 3,
  Abs = 4,
  Neg = 5,
  Square = 6,
  Sign = 7,
  Sqrt = 8,
  Rsqrt = 9,
  Reciprocal = 10,
  Exp = 11,
  Expm1 = 12,
  Log = 13,
  Log1p = 14,
  Sigmoid = 15,
  Tanh = 16,
  Erf = 17,
  Erfc = 18,
  Lgamma = 19,
  Relu = 20,
  Relu6 = 21,
  Elu = 22,
  Selu = 23,
  Softplus = 24,
  Softsign = 25,
  Floor = 26,
  Ceil = 27,
  Round = 28,
  Sin = 29,
  Cos = 30,
  Tan = 31,
  Asin = 32,
  Acos = 33,
  Atan = 34,
  Sinh = 35,
  Cosh = 36,
  Asinh = 37,
  Acosh = 38,
  Atanh = 39,
  IsNan = 40,
  IsInf = 41,
  IsFinite = 42,
  Softmax = 43,
  LogSoftmax = 44,
  Sum = 45,
  Mean = 46,
  Max = 47,
  Min = 48,
  Prod = 49,
  Add = 50,
  Sub = 51,
  Mul = 52,
  Div = 53,
  DivNoNan = 54,
  MulNoNan = 55,
  Xdivy = 56,
  Xlogy = 57,
  Xlog1py = 58,
  Atan2 = 59,
  Mod = 60,
  FloorDiv = 61,
  FloorMod = 62,
  Maximum = 63,
  Minimum = 64,
  Pow = 65,
  SquaredDifference = 66,
  LeakyRelu = 67,
  BitwiseAnd = 68,
  BitwiseOr = 69,
  BitwiseXor = 70,
  LeftShift = 71,
  RightShift = 72,
  LogicalAnd = 73,
  LogicalOr = 74,
  Equal = 75,
  NotEqual = 76,
  Less = 77,
  LessEqual = 78,
  Greater = 79,
  GreaterEqual = 80,
  Select = 81,
};

enum class OperationForm : uint8_t {
  /// No operand: the instruction holds a scalar.
  Scalar,
  Unary,
  /// One operand, whose last axis is read whole.
  AlongRows,
  /// One operand, whose last axis is reduced to a size of 1.
  RowReduction,
  /// The second operand of LeakyRelu is its slope.
  Binary,
  Ternary,
};

struct OperationInfo {
  const char* name;
  OperationForm form;
};

/// By number.
constexpr OperationInfo kOperations[] = {
    {"Constant", OperationForm::Scalar},
    {"Cast", OperationForm::Unary},
    {"LogicalNot", OperationForm::Unary},
    {"Invert", OperationForm::Unary},
    {"Abs", OperationForm::Unary},
    {"Neg", OperationForm::Unary},
    {"Square", OperationForm::Unary},
    {"Sign", OperationForm::Unary},
    {"Sqrt", OperationForm::Unary},
    {"Rsqrt", OperationForm::Unary},
    {"Reciprocal", OperationForm::Unary},
    {"Exp", OperationForm::Unary},
    {"Expm1", OperationForm::Unary},
    {"Log", OperationForm::Unary},
    {"Log1p", OperationForm::Unary},
    {"Sigmoid", OperationForm::Unary},
    {"Tanh", OperationForm::Unary},
    {"Erf", OperationForm::Unary},
    {"Erfc", OperationForm::Unary},
    {"Lgamma", OperationForm::Unary},
    {"Relu", OperationForm::Unary},
    {"Relu6", OperationForm::Unary},
    {"Elu", OperationForm::Unary},
    {"Selu", OperationForm::Unary},
    {"Softplus", OperationForm::Unary},
    {"Softsign", OperationForm::Unary},
    {"Floor", OperationForm::Unary},
    {"Ceil", OperationForm::Unary},
    {"Round", OperationForm::Unary},
    {"Sin", OperationForm::Unary},
    {"Cos", OperationForm::Unary},
    {"Tan", OperationForm::Unary},
    {"Asin", OperationForm::Unary},
    {"Acos", OperationForm::Unary},
    {"Atan", OperationForm::Unary},
    {"Sinh", OperationForm::Unary},
    {"Cosh", OperationForm::Unary},
    {"Asinh", OperationForm::Unary},
    {"Acosh", OperationForm::Unary},
    {"Atanh", OperationForm::Unary},
    {"IsNan", OperationForm::Unary},
    {"IsInf", OperationForm::Unary},
    {"IsFinite", OperationForm::Unary},
    {"Softmax", OperationForm::AlongRows},
    {"LogSoftmax", OperationForm::AlongRows},
    {"Sum", OperationForm::RowReduction},
    {"Mean", OperationForm::RowReduction},
    {"Max", OperationForm::RowReduction},
    {"Min", OperationForm::RowReduction},
    {"Prod", OperationForm::RowReduction},
    {"Add", OperationForm::Binary},
    {"Sub", OperationForm::Binary},
    {"Mul", OperationForm::Binary},
    {"Div", OperationForm::Binary},
    {"DivNoNan", OperationForm::Binary},
    {"MulNoNan", OperationForm::Binary},
    {"Xdivy", OperationForm::Binary},
    {"Xlogy", OperationForm::Binary},
    {"Xlog1py", OperationForm::Binary},
    {"Atan2", OperationForm::Binary},
    {"Mod", OperationForm::Binary},
    {"FloorDiv", OperationForm::Binary},
    {"FloorMod", OperationForm::Binary},
    {"Maximum", OperationForm::Binary},
    {"Minimum", OperationForm::Binary},
    {"Pow", OperationForm::Binary},
    {"SquaredDifference", OperationForm::Binary},
    {"LeakyRelu", OperationForm::Binary},
    {"BitwiseAnd", OperationForm::Binary},
    {"BitwiseOr", OperationForm::Binary},
    {"BitwiseXor", OperationForm::Binary},
    {"LeftShift", OperationForm::Binary},
    {"RightShift", OperationForm::Binary},
    {"LogicalAnd", OperationForm::Binary},
    {"LogicalOr", OperationForm::Binary},
    {"Equal", OperationForm::Binary},
    {"NotEqual", OperationForm::Binary},
    {"Less", OperationForm::Binary},
    {"LessEqual", OperationForm::Binary},
    {"Greater", OperationForm::Binary},
    {"GreaterEqual", OperationForm::Binary},
    {"Select", OperationForm::Ternary},
};
constexpr auto kLastOperation = static_cast<Operation>(std::size(kOperations) - 1);

constexpr OperationForm form_of(Operation operation) { return kOperations[static_cast<size_t>(operation)].form; }

constexpr int operand_count(Operation operation) {
  switch (form_of(operation)) {
    case OperationForm::Scalar: return 0;
    case OperationForm::Binary: return 2;
    case OperationForm::Ternary: return 3;
    default: return 1;
  }
}
constexpr bool reduces(Operation operation) { return form_of(operation) == OperationForm::RowReduction; }
constexpr bool reads_whole_rows(Operation operation) {
  return reduces(operation) || form_of(operation) == OperationForm::AlongRows;
}

}  // namespace tfgraft::native
