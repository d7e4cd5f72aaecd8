#include "tfgraft/backends/native/claims/claims.h"

#include <algorithm>
#include <cmath>

#include "tfgraft/backends/hazards.h"
#include "tfgraft/backends/native/claims/operations.h"
#include "tfgraft/backends/native/lower/host_steps.h"
#include "tfgraft/backends/native/lower/plain_steps.h"
#include "tfgraft/ops/einsum.h"
#include "tfgraft/ops/equality.h"
#include "tfgraft/ops/fake_quant.h"
#include "tfgraft/ops/layout.h"
#include "tfgraft/ops/recurrence.h"

namespace tfgraft::lowering {
namespace {

/// Beside the elementwise ops and the plain steps: those that the engine has for float32 alone, and the rest.
constexpr std::string_view kFloatOps[] = {op::Conv2D,
                                          op::Conv3D,
                                          op::DepthwiseConv2dNative,
                                          op::Conv2DBackpropInput,
                                          op::MatMul,
                                          op::BatchMatMul,
                                          op::BatchMatMulV2,
                                          op::BatchMatMulV3,
                                          op::Einsum,
                                          op::FusedMatMul,
                                          op::FusedBatchNorm,
                                          op::FusedBatchNormV2,
                                          op::FusedBatchNormV3,
                                          op::LeakyRelu,
                                          op::Mean,
                                          op::TopKV2,
                                          op::MaxPool,
                                          op::AvgPool,
                                          op::ResizeBilinear,
                                          op::ResizeNearestNeighbor,
                                          op::TfGraftRecurrence,
                                          op::TfGraftMaskedRecurrence,
                                          op::SparseSegmentSumWithNumSegments,
                                          op::SparseSegmentMeanWithNumSegments,
                                          op::SparseSegmentSqrtNWithNumSegments};
constexpr std::string_view kOtherOps[] = {op::AddN, op::ClipByValue, op::ZerosLike, op::OnesLike};

/// A program spells out a constant that the graph stores as one repeated number.
constexpr int64_t kLargestRepeatedConstant = int64_t{16} << 20;

/// Such a step copies elements, or only their sizes, and so takes any type.
bool only_moves_elements(Symbol op) {
  using namespace native::step;
  const Kind* blank = blank_step_for(op);
  return blank &&
         native::Step{*blank}
             .is_any_of<native::step::Shape, Size, Reshape, ExpandDims, Squeeze, EnsureShape, Transpose, Reverse, Tile,
                        Broadcast, Fill, DepthToSpace, SpaceToDepth, SpaceToBatch, BatchToSpace, Slice, StridedSlice,
                        Split, UnevenSplit, Unpack, Concat, Pack, Pad, MirrorPad, Gather, ReverseSequence>();
}

/// An input that decides sizes, or holds indices, may be an int16 in TensorFlow.
bool has_plain_indices(const Node& node) {
  const std::vector<bool> size_operands = size_operands_of(node);
  const bool looks_up = node.op().is_any({op::Gather, op::GatherV2}) || node.op().str().starts_with("UnsortedSegment");
  for (int slot = 0; slot < node.num_inputs(); ++slot) {
    if ((size_operands[slot] || (looks_up && slot == 1)) && !is_index(node.input(slot).dtype())) return false;
  }
  return true;
}

std::string_view type_refusal(const Node& node) {
  constexpr std::string_view kOtherType = "the native engine does not have the op for this type";
  if (!has_plain_indices(node)) return kOtherType;
  const bool moves = only_moves_elements(node.op());
  const native::step::Kind* blank = blank_step_for(node.op());
  const bool reduces_segments = blank && std::holds_alternative<native::step::SegmentReduce>(*blank);
  for (const Values& values : {node.input_values(), node.outputs()}) {
    for (const Value value : values) {
      const DType dtype = value.dtype();
      const bool is_widened = dtype == DType::U8 && node.op() == op::Cast && value.node != &node;
      const bool is_computed_in = dtype == DType::F32 || is_index(dtype) || dtype == DType::Bool || is_widened ||
                                  (dtype == DType::F64 && reduces_segments);
      if (moves ? dtype == DType::Variant : !is_computed_in) return kOtherType;
    }
  }
  using Takes = ElementwiseOp::Takes;
  const ElementwiseOp* elementwise = find_elementwise(node.op());
  Takes takes = elementwise ? elementwise->takes : Takes::Anything;
  if (node.op().is_in(kFloatOps)) takes = Takes::Floats;
  if (node.op() == op::Range) takes = Takes::Integers;
  // The first input of a transposed convolution holds sizes.
  const DType dtype = node.input(node.op() == op::Conv2DBackpropInput ? 1 : 0).dtype();
  const bool fits = takes == Takes::Anything || (dtype == DType::F32 && takes != Takes::Integers) ||
                    (is_index(dtype) && takes != Takes::Floats);
  return fits ? "" : kOtherType;
}

bool is_finite_constant(const Fact& fact) {
  return fact.constant && std::ranges::all_of(fact.constant.as<float>(), [](float x) { return std::isfinite(x); });
}

/// Whether the attr, which has an entry for each axis, has 1 for the rows and for the channels.
bool is_spatial_only(const Node& node, std::string_view attr) {
  if (!node.attrs.find(attr)) return true;
  const Ints numbers = node.ints(attr);
  return !numbers.empty() && numbers.front() == 1 && numbers.back() == 1;
}

std::string_view window_refusal(const Node& node, const Facts& facts) {
  if (!is_spatial_only(node, "strides") || !is_spatial_only(node, "dilations") || !is_spatial_only(node, "ksize"))
    return "its window moves over rows or channels";
  if (node.op() == op::AvgPool3D) return "TensorFlow's own kernels disagree on whether a NaN counts in its mean";
  if (has_trait(node, Trait::Pooling))
    return node.text("padding") == "EXPLICIT" ? "it pools with explicit padding" : "";
  // The engine does not meet padding where TensorFlow does, and an infinite weight times 0 is NaN.
  if (!is_finite_constant(facts[node.input(1)])) return "its filter is not a constant of finite numbers";
  const bool is_dilated = std::ranges::any_of(node.ints("dilations"), [](int64_t step) { return step != 1; });
  if (node.op() == op::DepthwiseConv2dNative &&
      (is_dilated || node.ints("strides").at(1) != node.ints("strides").at(2)))
    return "TensorFlow's own kernels disagree on such a depthwise convolution";
  if (node.op() == op::Conv3D) {
    const Dim channels = facts[node.input(0)].dims.value_or(Dims(1)).back();
    if (channels.is_number() && channels != Dim(facts[node.input(1)].constant.dims().at(3)))
      return "it has groups in three dimensions";
  }
  if (node.op() != op::Conv2DBackpropInput) return "";
  if (node.text("padding") == "EXPLICIT") return "it is a transposed convolution with explicit padding";
  const Fact& sizes = facts[node.input(0)];
  const std::optional<Dims> elements = sizes.elements();
  const bool has_groups =
      elements && elements->size() == 4 && elements->back() != Dim(facts[node.input(1)].constant.dims().at(2));
  return has_groups ? "it is a transposed convolution with groups" : "";
}

bool is_plain_product(const Node& einsum, const Facts& facts) {
  if (einsum.num_inputs() != 2 || einsum.text("equation").find('.') != std::string::npos) return false;
  const auto equation =
      parse_equation(einsum.text("equation"), {facts[einsum.input(0)].rank(), facts[einsum.input(1)].rank()});
  if (!equation) return false;
  const std::array parts{equation->inputs[0], equation->inputs[1], equation->output};
  return std::ranges::all_of(parts[0] + parts[1] + parts[2], [&](char label) {
    const auto times_in = [&](const std::string& part) { return std::ranges::count(part, label); };
    return std::ranges::all_of(parts, [&](const std::string& part) { return times_in(part) <= 1; }) &&
           times_in(parts[0] + parts[1] + parts[2]) >= 2;
  });
}

std::string_view elementwise_refusal(const Node& node, const Facts& facts) {
  const Symbol op = node.op();
  const auto rank = [&](int slot) { return facts[node.input(slot)].rank(); };
  if (op.is_any({op::Div, op::FloorDiv, op::FloorMod, op::Mod, op::TruncateDiv, op::TruncateMod}) &&
      is_index(node.output().dtype())) {
    const Tensor& divisor = facts[node.input(1)].constant;
    if (!divisor || !lies_between(divisor, 1, INT64_MAX)) return "it divides integers by what may be 0 or less";
  }
  if (op.is_any({op::Equal, op::NotEqual}) && !compares_only_elements(node, facts[node.input(0)], facts[node.input(1)]))
    return "it compares shapes too";
  if (op == op::Select && (rank(0) != rank(1) || rank(0) < 0)) return "its condition picks whole rows";
  if (op == op::ClipByValue && (rank(1) != 0 || rank(2) != 0 || may_have_crossed_bounds(node, facts)))
    return "its bounds are not constant scalars in order";
  if (has_trait(node, Trait::BatchNorm) && (node.flag("is_training") || has_used_batch_statistics(node) || node.pinned))
    return "it has batch statistics";
  return "";
}

bool has_planned_step(Symbol op) {
  return find_elementwise(op) || blank_step_for(op) || op.is_in(kFloatOps) || op.is_in(kOtherOps) || is_fake_quant(op);
}

/// The steps of these ops have settings for each axis. Any other step meets the ranks only when it is planned.
bool lacks_needed_rank(const Node& node, const Facts& facts) {
  const bool needs_ranks = (entry_of(node.op()).work && entry_of(node.op()).operand_rank < 0) ||
                           has_trait(node, Trait::BatchNorm) || is_fake_quant(node.op());
  return needs_ranks && std::ranges::any_of(node.inputs(), [&](Value input) { return !facts[input].dims; });
}

std::string_view planned_refusal(const Node& node, const Facts& facts) {
  if (!has_planned_step(node.op())) return "the native engine does not have the op";
  if (const std::string_view reason = type_refusal(node); !reason.empty()) return reason;
  if (lacks_needed_rank(node, facts)) return "the rank of an input is unknown";
  if (is_fake_quant(node.op())) return quantization_of(node, facts) ? "" : "its steps are not 256 constant ones";
  if (channels_first(node)) return "its channels come first";
  if (has_trait(node, Trait::Convolution) || has_trait(node, Trait::Pooling)) return window_refusal(node, facts);
  if (node.op() == op::Einsum) return is_plain_product(node, facts) ? "" : "it is not a plain product of two tensors";
  if (node.op() == op::FusedMatMul)
    return fused_activation(node) ? "" : "it fuses more than a bias and a Relu, Relu6 or Elu";
  if (node.op() == op::GatherV2 && node.integer("batch_dims") != 0) return "it looks up with batch_dims";
  if (node.op().is_any({op::BlockLSTM, op::BlockLSTMV2}))
    return node.input(1).dtype() == DType::F32 && facts[node.input(4)].constant
               ? ""
               : "its weights are not float32 constants";
  if (node.op().is_any({op::TfGraftRecurrence, op::TfGraftMaskedRecurrence}) &&
      !(facts[node.input(recurrence::kWeights)].constant && facts[node.input(recurrence::kRecurrent)].constant))
    return "its weights are not constants";
  return elementwise_refusal(node, facts);
}

std::string_view operand_refusal(const Node& node, const Facts& facts) {
  for (const Value output : node.outputs()) {
    if (!type_of(output.dtype()) && (output.index == 0 || !output.uses().empty()))
      return "the native engine lacks one of its types";
  }
  for (const Value input : node.inputs()) {
    const Tensor& constant = facts[input].constant;
    if (!type_of(input.dtype()) || (constant && constant.is_opaque()))
      return "the native engine lacks one of its types";
    if (constant &&
        std::max(constant.dense_bytes(), constant.size()) - constant.stored_size() > kLargestRepeatedConstant)
      return "it reads a huge constant of one repeated number";
  }
  return "";
}

}  // namespace

bool supports(Symbol op) {
  return (has_planned_step(op) && !is_fake_quant(op)) || has_host_op(op) || only_forwards(op) || is_loop(op) ||
         is_branching(op);
}

bool is_fake_quant(Symbol op) { return op.is_any({op::FakeQuantWithMinMaxArgs, op::FakeQuantWithMinMaxVars}); }

std::optional<native::Quantization> quantization_of(const Node& fake_quant, const Facts& facts) {
  const std::vector<FakeQuantSteps> steps = facts.ask(fake_quant, std::vector<FakeQuantSteps>(), fake_quant_steps);
  if (steps.empty() || fake_quant.integer("num_bits") != 8 || fake_quant.flag("narrow_range")) return std::nullopt;
  return native::Quantization{steps.front().scale, static_cast<int32_t>(steps.front().zero_step)};
}

bool is_planned(const Node& node, const Facts& facts) { return planned_refusal(node, facts).empty(); }

std::string_view refusal(const Node& node, const Facts& facts) {
  if (const std::string_view reason = operand_refusal(node, facts); !reason.empty()) return reason;
  if (node.op() == op::Const || only_forwards(node.op()) || is_loop(node.op()) || is_branching(node.op())) return "";
  const std::string_view reason = planned_refusal(node, facts);
  if (reason.empty() || !has_host_op(node.op())) return reason;
  const std::string_view of_host = host_refusal(node, facts);
  return of_host.empty() || !has_planned_step(node.op()) ? of_host : reason;
}

}  // namespace tfgraft::lowering
