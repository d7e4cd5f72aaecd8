#include "tfgraft/backends/native/claims/operations.h"

#include <algorithm>

#include "tfgraft/ir/op_names.h"

namespace tfgraft::lowering {
namespace {

using Takes = ElementwiseOp::Takes;

constexpr ElementwiseOp kElementwiseOps[] = {
    {op::Sqrt, Operation::Sqrt},
    {op::Rsqrt, Operation::Rsqrt},
    {op::Reciprocal, Operation::Reciprocal},
    {op::Exp, Operation::Exp},
    {op::Expm1, Operation::Expm1},
    {op::Log, Operation::Log},
    {op::Log1p, Operation::Log1p},
    {op::Sigmoid, Operation::Sigmoid},
    {op::Tanh, Operation::Tanh},
    {op::Erf, Operation::Erf},
    {op::Erfc, Operation::Erfc},
    {op::Lgamma, Operation::Lgamma},
    {op::Relu6, Operation::Relu6},
    {op::Elu, Operation::Elu},
    {op::Selu, Operation::Selu},
    {op::Softplus, Operation::Softplus},
    {op::Softsign, Operation::Softsign},
    {op::Floor, Operation::Floor},
    {op::Ceil, Operation::Ceil},
    {op::Round, Operation::Round},
    {op::Sin, Operation::Sin},
    {op::Cos, Operation::Cos},
    {op::Softmax, Operation::Softmax},
    {op::LogSoftmax, Operation::LogSoftmax},
    {op::Tan, Operation::Tan},
    {op::Asin, Operation::Asin},
    {op::Acos, Operation::Acos},
    {op::Atan, Operation::Atan},
    {op::Sinh, Operation::Sinh},
    {op::Cosh, Operation::Cosh},
    {op::Asinh, Operation::Asinh},
    {op::Acosh, Operation::Acosh},
    {op::Atanh, Operation::Atanh},
    {op::IsNan, Operation::IsNan},
    {op::IsInf, Operation::IsInf},
    {op::IsFinite, Operation::IsFinite},
    {op::Atan2, Operation::Atan2},
    {op::MulNoNan, Operation::MulNoNan},
    {op::DivNoNan, Operation::DivNoNan},
    {op::Xdivy, Operation::Xdivy},
    {op::Xlogy, Operation::Xlogy},
    {op::Xlog1py, Operation::Xlog1py},
    {op::Pow, Operation::Pow},
    {op::SquaredDifference, Operation::SquaredDifference},
    {op::Inv, Operation::Reciprocal},
    {op::Rint, Operation::Round},
    {op::RealDiv, Operation::Div},
    {op::Abs, Operation::Abs, Takes::Numbers},
    {op::Neg, Operation::Neg, Takes::Numbers},
    {op::Square, Operation::Square, Takes::Numbers},
    {op::Sign, Operation::Sign, Takes::Numbers},
    {op::Add, Operation::Add, Takes::Numbers},
    {op::Sub, Operation::Sub, Takes::Numbers},
    {op::Mul, Operation::Mul, Takes::Numbers},
    {op::Div, Operation::Div, Takes::Numbers},
    {op::Maximum, Operation::Maximum, Takes::Numbers},
    {op::Minimum, Operation::Minimum, Takes::Numbers},
    {op::Less, Operation::Less, Takes::Numbers},
    {op::LessEqual, Operation::LessEqual, Takes::Numbers},
    {op::Greater, Operation::Greater, Takes::Numbers},
    {op::GreaterEqual, Operation::GreaterEqual, Takes::Numbers},
    {op::AddV2, Operation::Add, Takes::Numbers},
    {op::BiasAdd, Operation::Add, Takes::Numbers},
    {op::Relu, Operation::Relu, Takes::Numbers},
    {op::FloorDiv, Operation::FloorDiv, Takes::Numbers},
    {op::FloorMod, Operation::FloorMod, Takes::Numbers},
    {op::Mod, Operation::Mod, Takes::Numbers},
    {op::TruncateMod, Operation::Mod, Takes::Numbers},
    {op::TruncateDiv, Operation::Div, Takes::Integers},
    {op::Invert, Operation::Invert, Takes::Integers},
    {op::BitwiseAnd, Operation::BitwiseAnd, Takes::Integers},
    {op::BitwiseOr, Operation::BitwiseOr, Takes::Integers},
    {op::BitwiseXor, Operation::BitwiseXor, Takes::Integers},
    {op::LeftShift, Operation::LeftShift, Takes::Integers},
    {op::RightShift, Operation::RightShift, Takes::Integers},
    {op::Cast, Operation::Cast, Takes::Anything},
    {op::Equal, Operation::Equal, Takes::Anything},
    {op::NotEqual, Operation::NotEqual, Takes::Anything},
    {op::LogicalNot, Operation::LogicalNot, Takes::Anything},
    {op::LogicalAnd, Operation::LogicalAnd, Takes::Anything},
    {op::LogicalOr, Operation::LogicalOr, Takes::Anything},
    {op::Select, Operation::Select, Takes::Anything},
    {op::SelectV2, Operation::Select, Takes::Anything},
};

}  // namespace

std::optional<Type> type_of(DType dtype) { return native::type_of_dtype(static_cast<int64_t>(dtype)); }

const ElementwiseOp* find_elementwise(Symbol op) {
  const auto* found = std::ranges::find(kElementwiseOps, std::string_view(op.str()), &ElementwiseOp::op);
  return found == std::end(kElementwiseOps) ? nullptr : found;
}

std::optional<Operation> fused_activation(const Node& product) {
  const std::vector<std::string> fused = product.list<std::string>("fused_ops");
  if (product.num_inputs() != 3 || fused.empty() || fused.size() > 2 || fused.front() != op::BiasAdd)
    return std::nullopt;
  if (fused.size() == 1) return Operation::Cast;
  if (fused.back() == op::Relu) return Operation::Relu;
  if (fused.back() == op::Relu6) return Operation::Relu6;
  if (fused.back() == op::Elu) return Operation::Elu;
  return std::nullopt;
}

}  // namespace tfgraft::lowering
