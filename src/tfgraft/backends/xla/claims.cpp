#include "tfgraft/backends/xla/claims.h"

#include <algorithm>
#include <array>

#include "tfgraft/backends/hazards.h"
#include "tfgraft/ops/layout.h"

namespace tfgraft {
namespace {

constexpr std::string_view kOps[] = {op::Abs,
                                     op::Add,
                                     op::AddN,
                                     op::AddV2,
                                     op::All,
                                     op::Any,
                                     op::Atan,
                                     op::AvgPool,
                                     op::BatchMatMul,
                                     op::BatchMatMulV2,
                                     op::BatchMatMulV3,
                                     op::BatchToSpaceND,
                                     op::BiasAdd,
                                     op::BroadcastTo,
                                     op::Cast,
                                     op::Ceil,
                                     op::ClipByValue,
                                     op::ConcatV2,
                                     op::Conv2D,
                                     op::Conv2DBackpropInput,
                                     op::Conv3D,
                                     op::Cos,
                                     op::Cumprod,
                                     op::Cumsum,
                                     op::DepthToSpace,
                                     op::DepthwiseConv2dNative,
                                     op::Div,
                                     op::DivNoNan,
                                     op::Einsum,
                                     op::Elu,
                                     op::Equal,
                                     op::Erf,
                                     op::Erfc,
                                     op::Exp,
                                     op::ExpandDims,
                                     op::Expm1,
                                     op::Fill,
                                     op::Floor,
                                     op::FloorDiv,
                                     op::FloorMod,
                                     op::FusedBatchNorm,
                                     op::FusedBatchNormV2,
                                     op::FusedBatchNormV3,
                                     op::Gather,
                                     op::GatherV2,
                                     op::Greater,
                                     op::GreaterEqual,
                                     op::IsFinite,
                                     op::IsInf,
                                     op::IsNan,
                                     op::LeakyRelu,
                                     op::Less,
                                     op::LessEqual,
                                     op::Log,
                                     op::Log1p,
                                     op::LogSoftmax,
                                     op::LogicalAnd,
                                     op::LogicalNot,
                                     op::LogicalOr,
                                     op::MatMul,
                                     op::MatrixBandPart,
                                     op::Max,
                                     op::MaxPool,
                                     op::Maximum,
                                     op::Mean,
                                     op::Min,
                                     op::Minimum,
                                     op::MirrorPad,
                                     op::Mul,
                                     op::Neg,
                                     op::NotEqual,
                                     op::OneHot,
                                     op::OnesLike,
                                     op::Pack,
                                     op::Pad,
                                     op::PadV2,
                                     op::Pow,
                                     op::Prod,
                                     op::Range,
                                     op::RealDiv,
                                     op::Reciprocal,
                                     op::Relu,
                                     op::Relu6,
                                     op::Reshape,
                                     op::ReverseV2,
                                     op::Round,
                                     op::Rsqrt,
                                     op::Select,
                                     op::SelectV2,
                                     op::Selu,
                                     op::Shape,
                                     op::Sigmoid,
                                     op::Sign,
                                     op::Sin,
                                     op::Size,
                                     op::Slice,
                                     op::Softmax,
                                     op::Softplus,
                                     op::Softsign,
                                     op::SpaceToBatchND,
                                     op::SpaceToDepth,
                                     op::Split,
                                     op::SplitV,
                                     op::Sqrt,
                                     op::Square,
                                     op::SquaredDifference,
                                     op::Squeeze,
                                     op::StridedSlice,
                                     op::Sub,
                                     op::Sum,
                                     op::Tanh,
                                     op::Tile,
                                     op::Transpose,
                                     op::Unpack,
                                     op::ZerosLike,
                                     op::While,
                                     op::StatelessWhile,
                                     op::If,
                                     op::StatelessIf,
                                     op::TensorListFromTensor,
                                     op::TensorListGetItem,
                                     op::TensorListReserve,
                                     op::TensorListSetItem,
                                     op::TensorListStack};

bool is_fixed_by_shapes(const Fact& fact) { return fact.constant || fact.has_known_elements(); }

/// An argument of the function is taken to be the counter of a loop over the list.
bool indexes_list_by_data(const Node& node, const Facts& facts) {
  if (!node.op().is_any({op::TensorListGetItem, op::TensorListSetItem})) return false;
  return !facts[node.input(1)].constant && node.input(1).node->op() != op::Arg;
}

bool band_always_fits(const Node& node, const Facts& facts) {
  const auto& dims = facts[node.input(0)].dims;
  if (!dims || dims->size() < 2) return false;
  return std::ranges::all_of(std::array{1, 2}, [&](int slot) {
    const Dim& length = (*dims)[dims->size() - 3 + slot];
    const Tensor& width = facts[node.input(slot)].constant;
    return width && lies_between(width, std::numeric_limits<int64_t>::min(), length.is_number() ? length.number() : 0);
  });
}

}  // namespace

// A composite is decomposed inside its cluster, when the model is written.
bool xla_supports(Symbol op) { return is_composite(op) || op.is_in(kOps); }

std::string_view xla_refusal(const Node& node, const Facts& facts) {
  const OpEntry& entry = entry_of(node.op());
  for (int slot = 0; slot < node.num_inputs(); ++slot) {
    const bool shapes_result = node.op() == op::Range || entry.sizes.contains(slot, node.num_inputs()) ||
                               entry.constants.contains(slot, node.num_inputs());
    if (shapes_result && !is_fixed_by_shapes(facts[node.input(slot)]))
      return "its sizes or axes depend on data, and XLA would compile for each value";
  }
  const DType dtype = node.output().dtype();
  const auto lookup = LookupView::of_gather(node);
  const bool looks_up_by_data = lookup && !has_constant_indices_in_range(*lookup, facts);
  if (looks_up_by_data || slices_at_unchecked_position(node, facts, false) || indexes_list_by_data(node, facts))
    return "XLA would clamp an index out of range, where TensorFlow reports it";
  if (node.op() == op::Mean && !is_float(dtype)) return "XLA's mean of no integers is -1, and TensorFlow's is 0";
  if (node.op() == op::MaxPool && node.ints("ksize").at(channel_axis(node, 4)) != 1)
    return "XLA would drop a NaN when it pools over channels";
  if (node.op() == op::MatrixBandPart && !band_always_fits(node, facts))
    return "XLA would answer a band that is wider than its matrix, where TensorFlow reports it";
  if (may_have_crossed_bounds(node, facts)) return "its bounds may cross, and XLA would then answer with the other one";
  if (node.op() == op::FloorDiv && is_float(dtype)) return "XLA would multiply by a reciprocal before it rounds down";
  if (node.op().is_any({op::Div, op::FloorDiv, op::FloorMod, op::Pow}) && !is_float(dtype)) {
    const Tensor operand = facts[node.input(1)].constant;
    if (!operand || !lies_between(operand, 1, std::numeric_limits<int64_t>::max()))
      return "XLA would answer an integer division by zero, where TensorFlow reports it";
  }
  if (node.op() == op::Cast && is_float(node.input(0).dtype()) && !is_float(dtype) && dtype != DType::Bool)
    return "XLA saturates casts from floats, and TensorFlow does not";
  if (node.op() == op::Erf && dtype == DType::F64) return "XLA's float64 Erf of an infinity is not TensorFlow's";
  if (has_used_batch_statistics(node)) return "its batch statistics are used";
  return "";
}

}  // namespace tfgraft
