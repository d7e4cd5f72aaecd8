#include "tfgraft/offload/claims.h"

#include <algorithm>

#include "tfgraft/analysis/effects.h"
#include "tfgraft/analysis/weights.h"
#include "tfgraft/ir/name_patterns.h"

namespace tfgraft {
namespace {

bool scales_a_layer(const Node& node) {
  if (!has_trait(node, Trait::BatchNorm) && !node.op().is_any({op::Mul, op::RealDiv, op::Div})) return false;
  return std::ranges::any_of(node.inputs(), [](Value input) {
    while (input.produced_by(op::BiasAdd) || produced_by(input, Trait::Reshape)) input = input.node->input(0);
    return entry_of(input.node->op()).work != nullptr;
  });
}

}  // namespace

bool Claims::takes_bodies(const Node& node, const ModelFacts& facts) const {
  const auto site = backend_.takes_control_flow() ? call_site(model_, node) : std::nullopt;
  return site && std::ranges::all_of(site->bodies, [&](Function* function) {
           const Region region{&function->body, function};
           return std::ranges::all_of(function->body.nodes(), [&](const Node* inner) {
             return !is_flow_primitive(*inner) && (!is_computation(*inner) || refusal(*inner, region, facts).empty());
           });
         });
}

std::string_view Claims::refusal(const Node& node, const Region& region, const ModelFacts& facts_of) const {
  const Facts& facts = facts_of.of(*region.graph);
  if (!is_computation(node)) return "it computes nothing";
  if (matches_any(options_.excluded, node)) return "--exclude names it";
  if (region.is_jit_compiled) return "it is in a function that XLA must compile";
  if (node.fed) return "it is fed";
  if (may_only_rewrap(node) && facts[node.output()].constant &&
      facts[node.output()].constant.dense_bytes() >= kWeightBytes)
    return "it only gives a weight another shape, and a cluster that reads it holds the weight";
  const bool has_bodies = !model_.callees(node).empty();
  if (has_bodies && !takes_bodies(node, facts_of)) return "it runs functions, whose bodies are offloaded on their own";
  const bool forced = matches_any(options_.forced, node);
  const bool needs_support = !forced && !stops_gradient(node.op());
  if (options_.supported_ops && needs_support && std::ranges::count(*options_.supported_ops, node.op().str()) == 0)
    return "--supported-ops does not list the op";
  if (!options_.supported_ops && needs_support && !backend_.supports(node.op()))
    return "the backend does not take the op";
  if (effects_of(model_, node) != Effects::Pure) return "it reads or writes state, or is random";
  if (node.num_outputs() == 0 || (node.pinned && node.num_outputs() > 1)) return "its outputs are fetched by position";
  Values touched = node.input_values();
  std::ranges::copy_if(node.outputs(), std::back_inserter(touched),
                       [](Value output) { return output.index == 0 || !output.uses().empty(); });
  for (const Value value : touched) {
    if (value.dtype() == DType::Variant && backend_.takes_control_flow()) continue;
    if (byte_width(value.dtype()) == 0) return "it handles strings, lists or handles";
    const bool rank_is_implied = value.node == &node ? forced
                                                     : entry_of(node.op()).operand_rank >= 0 &&
                                                           (value == node.input(0) || value == node.input(1));
    if (facts[value].rank() < 0 && !rank_is_implied) return "the rank of an input or output is unknown";
  }
  if (facts.is_malformed(node)) return "its inputs do not fit the op";
  if (forced) return "";
  if (backend_.folds_scales() && scales_a_layer(node) && decisions_.follow(node.output()))
    return "the backend would fold it into the weights, and its result is rounded, compared or ranked";
  const std::string_view reason = backend_.refusal(node, facts);
  if (!reason.empty() || !backend_.moves_last_bits() || options_.takes_all) return reason;
  return hazards_.try_emplace(region.graph, *region.graph, facts, backend_.options().may_requantize)
      .first->second.refusal(node);
}

std::string_view Claims::refusal(const std::vector<Node*>& members, const Facts& facts) const {
  if (options_.takes_all) return "";
  const std::set<const Node*> inside(members.begin(), members.end());
  const auto reads_input = [&](const Node* node) {
    return std::ranges::any_of(node->inputs(),
                               [&](Value input) { return !inside.contains(input.node) && !facts[input].constant; });
  };
  if (std::ranges::none_of(members, reads_input)) return "its cluster depends on no input";
  if (std::ranges::any_of(members, [&](const Node* node) { return matches_any(options_.forced, *node); })) return "";
  if (std::ssize(members) < options_.min_cluster_size) return "its cluster is smaller than --min-cluster-size";
  const auto is_heavy = [](const Node* node) { return entry_of(node->op()).work != nullptr; };
  const auto holds_heavy = [&](const Node* node) {
    return is_heavy(node) || std::ranges::any_of(nodes_inside(model_, *node), is_heavy, &NestedNode::node);
  };
  return std::ranges::any_of(members, holds_heavy)
             ? ""
             : "its cluster has no convolution or matrix product to repay the call";
}

}  // namespace tfgraft
