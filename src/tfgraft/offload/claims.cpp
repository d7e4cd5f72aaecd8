#include "tfgraft/offload/claims.h"

#include <algorithm>

#include "tfgraft/analysis/effects.h"
#include "tfgraft/analysis/weights.h"
#include "tfgraft/ir/name_patterns.h"
#include "tfgraft/offload/clustering.h"

namespace tfgraft {
namespace {

bool scales_a_layer(const Node& node) {
  if (!has_trait(node, Trait::BatchNorm) && !node.op().is_any({op::Mul, op::RealDiv, op::Div})) return false;
  return std::ranges::any_of(node.inputs(), [](Value input) {
    while (input.produced_by(op::BiasAdd) || produced_by(input, Trait::Reshape)) input = input.node->input(0);
    return entry_of(input.node->op()).work != nullptr;
  });
}

/// Such a node computes nothing, and would cut a cluster in two where it only waits for an assertion. One that waits
/// for an Identity may stand in a branch of TensorFlow 1, and stays.
bool only_waits_for_checks(const Node& node) {
  const bool is_small_constant = node.op() == op::Const && node.attr<Tensor>("value").stored_size() < kWeightBytes;
  const auto may_be_pivot = [](const Node* source) {
    return is_flow_primitive(*source) || (source->op() == op::Identity && source->controls().empty());
  };
  return (is_small_constant || node.op().is_any({op::Identity, op::IdentityN, op::NoOp})) && !node.pinned &&
         !node.fed && !node.controls().empty() && std::ranges::none_of(node.controls(), may_be_pivot);
}

bool is_weight_under_other_shape(const Node& node, const Facts& facts) {
  return may_only_rewrap(node) && facts[node.output()].constant &&
         facts[node.output()].constant.dense_bytes() >= kWeightBytes;
}

}  // namespace

bool holds_layer(const Model& model, const Node& node) {
  const auto is_layer = [](const Node* each) { return entry_of(each->op()).work != nullptr; };
  return is_layer(&node) || std::ranges::any_of(nodes_inside(model, node), is_layer, &NestedNode::node);
}

bool Claims::takes_effects_of(const Node& node) const {
  if (effects_of(model_, node) == Effects::Pure) return true;
  if (!backend_.takes_whole_signatures()) return false;
  // The nodes of a loop or a branch have been asked already.
  return node.op().is_any({op::Assert, op::CheckNumerics}) || call_site(model_, node);
}

std::string_view Claims::operand_refusal(const Node& node, const Facts& facts, bool forced) const {
  Values touched = node.input_values();
  std::ranges::copy_if(node.outputs(), std::back_inserter(touched),
                       [](Value output) { return output.index == 0 || !output.uses().empty(); });
  for (const Value value : touched) {
    if (value.dtype() == DType::Variant && backend_.takes_control_flow()) continue;
    const bool is_taken_string = value.dtype() == DType::String && backend_.takes_whole_signatures();
    if (byte_width(value.dtype()) == 0 && !is_taken_string) return "it handles strings, lists or handles";
    const bool rank_is_implied = value.node == &node ? forced
                                                     : entry_of(node.op()).operand_rank >= 0 &&
                                                           (value == node.input(0) || value == node.input(1));
    if (facts[value].rank() < 0 && !rank_is_implied && !allows_unknown_ranks_) return kUnknownRank;
  }
  return "";
}

bool Claims::takes_bodies(const Node& node, const ModelFacts& facts) const {
  const auto site = backend_.takes_control_flow() ? call_site(model_, node) : std::nullopt;
  return site && std::ranges::all_of(site->bodies, [&](Function* function) {
           const Region region{&function->body, function};
           return std::ranges::all_of(function->body.nodes(), [&](const Node* inner) {
             if (is_flow_primitive(*inner)) return false;
             const bool is_held =
                 backend_.takes_whole_signatures() && is_weight_under_other_shape(*inner, facts.of(function->body));
             return !is_computation(*inner) || is_held || refusal(*inner, region, facts).empty();
           });
         });
}

std::string_view Claims::refusal(const Node& node, const Region& region, const ModelFacts& facts_of) const {
  const Facts& facts = facts_of.of(*region.graph);
  if (!is_computation(node)) {
    const bool joins = backend_.takes_whole_signatures() && !region.is_jit_compiled && only_waits_for_checks(node) &&
                       operand_refusal(node, facts, false).empty() && backend_.refusal(node, facts).empty();
    return joins ? "" : "it computes nothing";
  }
  if (matches_any(options_.excluded, node)) return "--exclude names it";
  if (region.is_jit_compiled) return "it is in a function that XLA must compile";
  if (node.fed) return "it is fed";
  if (is_weight_under_other_shape(node, facts))
    return "it only gives a weight another shape, and a cluster that reads it holds the weight";
  const bool has_bodies = !model_.callees(node).empty();
  if (has_bodies && !takes_bodies(node, facts_of)) return "it runs functions, whose bodies are offloaded on their own";
  const bool forced = matches_any(options_.forced, node);
  const bool needs_support = !forced && !stops_gradient(node.op());
  if (options_.supported_ops && needs_support && std::ranges::count(*options_.supported_ops, node.op().str()) == 0)
    return "--supported-ops does not list the op";
  if (!options_.supported_ops && needs_support && !backend_.supports(node.op()))
    return "the backend does not take the op";
  if (!takes_effects_of(node)) return "it reads or writes state, or is random";
  if ((node.num_outputs() == 0 && !backend_.takes_whole_signatures()) || (node.pinned && node.num_outputs() != 1))
    return "its outputs are fetched by position";
  if (const std::string_view reason = operand_refusal(node, facts, forced); !reason.empty()) return reason;
  if (facts.is_malformed(node)) return "its inputs do not fit the op";
  if (forced) return "";
  if (backend_.folds_scales() && scales_a_layer(node) && decisions_.follow(node.output()))
    return "the backend would fold it into the weights, and its result is rounded, compared or ranked";
  const std::string_view reason = backend_.refusal(node, facts);
  if (!reason.empty() || !backend_.moves_last_bits() || options_.takes_all) return reason;
  const RoundingHazards& hazards =
      hazards_.try_emplace(region.graph, *region.graph, facts, backend_.options().may_requantize).first->second;
  return backend_.takes_whole_signatures() && hazards.is_safe_in_exact_arithmetic(node) ? "" : hazards.refusal(node);
}

std::string_view Claims::refusal(const std::vector<Node*>& members, const Facts& facts, bool leaves_nothing) const {
  if (std::ranges::none_of(members, [](const Node* node) { return is_computation(*node); }))
    return "it computes nothing";
  const std::set<const Node*> inside(members.begin(), members.end());
  const auto reads_input = [&](const Node* node) {
    return std::ranges::any_of(node->inputs(),
                               [&](Value input) { return !inside.contains(input.node) && !facts[input].constant; });
  };
  if (std::ranges::none_of(members, reads_input)) return "its cluster depends on no input";
  // Grappler would drop a cluster that only refuses bad requests.
  if (!gives_values(members)) return "its cluster gives no value";
  const auto is_forced = [&](const Node* node) { return matches_any(options_.forced, *node); };
  if (options_.takes_all || std::ranges::any_of(members, is_forced)) return "";
  if (std::ssize(members) < options_.min_cluster_size) return "its cluster is smaller than --min-cluster-size";
  return leaves_nothing || std::ranges::any_of(members, [this](const Node* node) { return holds_layer(model_, *node); })
             ? ""
             : "its cluster has no convolution or matrix product to repay the call";
}

}  // namespace tfgraft
