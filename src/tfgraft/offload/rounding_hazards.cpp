#include "tfgraft/offload/rounding_hazards.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace tfgraft {
namespace {

constexpr std::string_view kSteps[] = {op::AsString,   op::Bitcast,    op::Bucketize,   op::Ceil,
                                       op::Floor,      op::FloorDiv,   op::FloorMod,    op::HistogramFixedWidth,
                                       op::LowerBound, op::Mod,        op::Range,       op::Rint,
                                       op::Round,      op::Sign,       op::TruncateDiv, op::TruncateMod,
                                       op::Unique,     op::UpperBound, op::Where};
/// Of the ops that a backend takes, those that round a result. Sums of products are left out: TensorFlow's own order
/// of summing changes with the CPU and the batch.
constexpr std::string_view kInexact[] = {op::Acos,
                                         op::Acosh,
                                         op::Add,
                                         op::AddN,
                                         op::AddV2,
                                         op::Asin,
                                         op::Asinh,
                                         op::Atan,
                                         op::Atan2,
                                         op::Atanh,
                                         op::AvgPool,
                                         op::AvgPool3D,
                                         op::Cos,
                                         op::Cosh,
                                         op::Cumprod,
                                         op::Cumsum,
                                         op::Div,
                                         op::DivNoNan,
                                         op::Elu,
                                         op::Erf,
                                         op::Erfc,
                                         op::Exp,
                                         op::Expm1,
                                         op::FusedBatchNorm,
                                         op::FusedBatchNormV2,
                                         op::FusedBatchNormV3,
                                         op::Inv,
                                         op::LRN,
                                         op::LeakyRelu,
                                         op::Lgamma,
                                         op::Log,
                                         op::Log1p,
                                         op::LogSoftmax,
                                         op::Mean,
                                         op::Mul,
                                         op::MulNoNan,
                                         op::Pow,
                                         op::Prod,
                                         op::RealDiv,
                                         op::Reciprocal,
                                         op::ResizeBilinear,
                                         op::Rsqrt,
                                         op::Selu,
                                         op::Sigmoid,
                                         op::Sin,
                                         op::Sinh,
                                         op::Softmax,
                                         op::Softplus,
                                         op::Softsign,
                                         op::SparseSegmentMeanWithNumSegments,
                                         op::SparseSegmentSqrtNWithNumSegments,
                                         op::SparseSegmentSumWithNumSegments,
                                         op::Sqrt,
                                         op::Square,
                                         op::SquaredDifference,
                                         op::Sub,
                                         op::Tan,
                                         op::Tanh,
                                         op::UnsortedSegmentSum,
                                         op::Xdivy,
                                         op::Xlog1py,
                                         op::Xlogy};

bool sums_products(const Node& node) { return entry_of(node.op()).work != nullptr; }

bool is_16_bit(Value value) { return value.dtype() == DType::F16 || value.dtype() == DType::BF16; }

/// `x > 0` in `where(x > 0, x, f(x))`: an activation, whose two sides meet.
bool only_picks_a_side(const Node& comparison, const Facts& facts) {
  const Tensor& bound = facts[comparison.input(1)].constant;
  if (!bound || bound.size() != 1 || !bound.is_real() || bound.doubles()[0] != 0 || comparison.pinned) return false;
  return std::ranges::all_of(comparison.output().uses(), [&](Use use) {
    return has_trait(*use.user, Trait::Select) && std::ranges::count(use.user->inputs(), comparison.input(0)) > 0;
  });
}

/// Taking away a large constant leaves little but the last bits, as in `seconds / 3600 - 472222`. A mask, which has
/// zeros too, does not count.
bool cancels_leading_digits(const Node& node, const Facts& facts) {
  constexpr double kLarge = 1024;
  constexpr int64_t kMostElements = 4096;
  if (!node.op().is_any({op::Add, op::AddV2, op::Sub, op::BiasAdd})) return false;
  return std::ranges::any_of(node.inputs(), [&](Value input) {
    const Tensor& constant = facts[input].constant;
    return constant && constant.is_real() && constant.size() <= kMostElements &&
           std::ranges::all_of(constant.doubles(), [](double number) { return std::abs(number) >= kLarge; });
  });
}

bool quantizes(const Node& node) { return has_trait(node, Trait::FakeQuant) || has_trait(node, Trait::Quantization); }

bool is_step(const Node& node, const Facts& facts) {
  const Symbol op = node.op();
  if (has_trait(node, Trait::Comparison) || op == op::ApproximateEqual) return !only_picks_a_side(node, facts);
  if (op == op::Cast) return !is_float(node.output().dtype());
  return op.is_in(kSteps) || quantizes(node) || cancels_leading_digits(node, facts);
}

/// A backend computes `x * scale + (offset - mean * scale)`, which keeps the rounding error of a large mean.
bool has_distant_mean(const Node& norm, const Facts& facts) {
  constexpr double kMostDeviations = 1000;
  const Tensor& mean = facts[norm.input(3)].constant;
  const Tensor& variance = facts[norm.input(4)].constant;
  if (norm.flag("is_training") || !mean || !variance || mean.size() != variance.size()) return false;
  const double epsilon = norm.attr<float>("epsilon");
  const auto is_near = [&](double centre, double spread) {
    return std::abs(centre) <= kMostDeviations * std::sqrt(spread + epsilon);
  };
  return !std::ranges::equal(mean.doubles(), variance.doubles(), is_near);
}

bool crosses_functions(const Node& node) { return node.op() == op::Retval || !body_attrs(node).empty(); }

bool rounds_to_16_bits(const Node& node) {
  if (node.num_outputs() == 0 || !is_16_bit(node.output())) return false;
  return node.op().is_any({op::Cast, op::BiasAdd, op::Sum}) || node.op().is_in(kInexact) || sums_products(node);
}

}  // namespace

RoundingHazards::RoundingHazards(const Graph& graph, const Facts& facts, bool may_requantize)
    : facts_(facts), may_requantize_(may_requantize), exposures_(graph) {
  const std::vector<Node*> order = topological_order(graph);
  // A second sweep carries what the first found round the back edges of loops.
  const bool has_loops = std::ranges::any_of(order, [](const Node* node) { return is_next_iteration(*node); });
  for (int sweep = 0; sweep < (has_loops ? 2 : 1); ++sweep) {
    for (const Node* node : std::views::reverse(order)) follow_readers(*node);
  }
  find_narrow_layers(graph);
  for (const Node* node : order) {
    exposures_[*node].follows_layer = std::ranges::any_of(node->inputs(), [&](Value input) {
      return is_float(input.dtype()) && !is_step(*input.node, facts) &&
             (sums_products(*input.node) || exposures_[*input.node].follows_layer);
    });
  }
}

bool RoundingHazards::is_safe_in_exact_arithmetic(const Node& node) const {
  if (node.num_outputs() == 0 || is_16_bit(node.output()) || exposures_[node].is_quantized) return false;
  const bool is_basic = node.op().is_any({op::Add, op::AddV2, op::Sub, op::Mul, op::MulNoNan, op::Div, op::RealDiv,
                                          op::DivNoNan, op::Square, op::SquaredDifference, op::LeakyRelu});
  const bool is_exact = is_basic || (is_library_function(node) && facts_[node.output()].rank() == 0);
  return is_exact || (exposures_[node].follows_layer && !has_trait(node, Trait::BatchNorm));
}

void RoundingHazards::follow_readers(const Node& node) {
  Exposure own;
  for (const Value output : node.outputs()) {
    if (!is_float(output.dtype())) continue;
    for (const Use use : output.uses()) {
      const Node& reader = *use.user;
      if (sums_products(reader) || (may_requantize_ && has_trait(reader, Trait::FakeQuant))) continue;
      const Exposure further = exposures_[reader];
      const bool inexact = reader.op().is_in(kInexact);
      own.distance = std::min(own.distance, is_step(reader, facts_) ? 0 : further.distance + (inexact ? 1 : 0));
      own.is_quantized |= quantizes(reader) || further.is_quantized;
      own.leaves_graph |= crosses_functions(reader) || (further.leaves_graph && !inexact);
    }
  }
  exposures_[node] = own;
}

void RoundingHazards::find_narrow_layers(const Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  UnionFind groups(graph.id_limit());
  for (const Node* node : nodes) {
    for (const Value input : node->inputs()) {
      if (is_16_bit(input)) groups.unite(node->id(), input.node->id());
    }
  }
  std::vector<bool> has_layer(graph.id_limit());
  for (const Node* node : nodes) {
    if (sums_products(*node)) has_layer[groups.find(node->id())] = true;
  }
  for (const Node* node : nodes) exposures_[*node].in_narrow_layer = has_layer[groups.find(node->id())];
}

std::string_view RoundingHazards::refusal(const Node& node) const {
  const Exposure& exposure = exposures_[node];
  const bool near_step = exposure.distance < kFar;
  if (rounds_to_16_bits(node) && (near_step || !exposure.in_narrow_layer))
    return "the backend would skip its rounding to 16 bits";
  if (near_step && node.op().is_in(kInexact))
    return "the backend rounds it differently, which a later comparison, rounding or subtraction would magnify";
  if (near_step && exposure.is_quantized && sums_products(node))
    return "the backend sums in another order, which the quantisation that follows would magnify";
  if (has_trait(node, Trait::BatchNorm) && has_distant_mean(node, facts_))
    return "the backend would scale before it subtracts a large mean";
  if (exposure.leaves_graph && node.op().is_any({op::RealDiv, op::Div, op::DivNoNan}))
    return "the backend would multiply by a reciprocal, and a loop or branch might round the result";
  return "";
}

}  // namespace tfgraft
