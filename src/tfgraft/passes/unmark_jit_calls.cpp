#include <algorithm>

#include "tfgraft/analysis/calls.h"
#include "tfgraft/ir/traversal.h"
#include "tfgraft/ops/layout.h"
#include "tfgraft/ops/op.h"
#include "tfgraft/passes/split_conv3d.h"
#include "tfgraft/passes/structure.h"

namespace tfgraft {
namespace {

/// XLA has ops of its own, and lets through what TensorFlow refuses, such as an index out of range. These mean the same
/// in both, and have kernels for the CPU.
constexpr std::string_view kSameWithoutXla[] = {op::Abs,
                                                op::Add,
                                                op::AddV2,
                                                op::AvgPool,
                                                op::BatchMatMulV2,
                                                op::BatchToSpaceND,
                                                op::BiasAdd,
                                                op::ConcatV2,
                                                op::Conv2D,
                                                op::DepthwiseConv2dNative,
                                                op::Einsum,
                                                op::Elu,
                                                op::Erf,
                                                op::Erfc,
                                                op::Exp,
                                                op::ExpandDims,
                                                op::LeakyRelu,
                                                op::MatMul,
                                                op::MaxPool,
                                                op::Mean,
                                                op::Mul,
                                                op::Neg,
                                                op::Pack,
                                                op::Pad,
                                                op::ReadVariableOp,
                                                op::RealDiv,
                                                op::Relu,
                                                op::Relu6,
                                                op::Reshape,
                                                op::Rsqrt,
                                                op::Sigmoid,
                                                op::Softmax,
                                                op::SpaceToBatchND,
                                                op::Split,
                                                op::Sqrt,
                                                op::Square,
                                                op::SquaredDifference,
                                                op::Squeeze,
                                                op::StopGradient,
                                                op::PreventGradient,
                                                op::Sub,
                                                op::Sum,
                                                op::Tanh,
                                                op::Transpose};
constexpr std::string_view kSizeArithmetic[] = {op::AddV2, op::ConcatV2, op::Mul, op::Pack, op::Shape, op::Sub};

/// TensorFlow's own kernels refuse or ignore the other settings.
bool has_plain_window(const Node& node) {
  for (const char* attr : {"ksize", "strides", "dilations"}) {
    if (!node.attrs.find(attr)) continue;
    const Ints numbers = node.ints(attr);
    if (numbers.size() != 4 || numbers[0] != 1 || numbers[3] != 1) return false;
  }
  if (node.op() != op::DepthwiseConv2dNative) return true;
  return node.ints("dilations") == Ints(4, 1) && node.ints("strides")[1] == node.ints("strides")[2];
}

bool is_same_without_xla(const Node* node, const Facts& facts) {
  if (!is_computation(*node)) return !is_flow_primitive(*node);
  if (node->num_outputs() == 0) return false;
  if (is_index(node->output().dtype()))
    return node->op().is_in(kSizeArithmetic) ||
           (node->op() == op::StridedSlice && node->input(0).produced_by(op::Shape));
  if (node->output().dtype() != DType::F32 || channels_first(*node)) return false;
  if (node->op() == op::Conv3D) return can_split_conv3d(*node, facts);
  return node->op().is_in(kSameWithoutXla) && has_plain_window(*node);
}

int unmark_calls(Model& model, Refusals& refusals, bool must_mean_the_same) {
  int unmarked = 0;
  std::optional<ModelFacts> all_facts;
  for (const Region& region : regions_of(model)) {
    for (Node* node : region.graph->nodes()) {
      const auto site =
          node->flag("_XlaMustCompile") && !region.is_jit_compiled ? call_site(model, *node) : std::nullopt;
      if (!site || site->kind != CallSite::Kind::Call) continue;
      if (!all_facts) all_facts.emplace(model);
      Graph& graph = site->bodies.front()->body;
      const Facts& facts = all_facts->of(graph);
      const std::vector<Node*> body = graph.nodes();
      const auto other = std::ranges::find_if_not(body, [&](Node* each) { return is_same_without_xla(each, facts); });
      if (must_mean_the_same && other != body.end()) {
        refusals.push_back({node->name(), "its " + (*other)->op().str() + " may mean something else outside XLA"});
        continue;
      }
      GraphEditor editor(graph);
      for (Node* each : body) {
        if (each->op() == op::Conv3D && is_same_without_xla(each, facts)) split_conv3d(*each, facts, editor);
      }
      node->attrs.erase("_XlaMustCompile");
      site->bodies.front()->attrs.erase("_XlaMustCompile");
      ++unmarked;
    }
  }
  return unmarked;
}

}  // namespace

int unmark_jit_calls(Model& model, Refusals& refusals) {
  return unmark_calls(model, refusals, /*must_mean_the_same=*/true);
}

int unmark_all_jit_calls(Model& model, Refusals& refusals) {
  return unmark_calls(model, refusals, /*must_mean_the_same=*/false);
}

}  // namespace tfgraft
