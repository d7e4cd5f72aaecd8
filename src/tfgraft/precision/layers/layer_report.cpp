// The part of a report that says which type each layer got, and why.
#include <algorithm>
#include <cmath>

#include "tfgraft/precision/layers/type_chooser.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

/// To two digits, and never less.
double rounded_up(double number) {
  const double scale = std::pow(10, 1 - std::floor(std::log10(number)));
  return std::ceil(number * scale) / scale;
}

Report describe_node(const ModelLayers::Layer& layer) {
  const ModelLayers::Layer::Copy& first = layer.copies.front();
  return {{"name", first.node->name()}, {"op", first.node->op().str()}, {"function", first.cluster->region.name}};
}

Report describe_variants(const std::vector<TriedVariant>& variants) {
  Report described = Report::array();
  for (const TriedVariant& variant : variants) {
    Report counts = Report::object();
    for (const LayerType type : variant.precisions.types) counts[name_of(type)] = counts.value(name_of(type), 0) + 1;
    described.push_back(
        {{"layers", counts}, {"error", variant.error}, {"speedup", variant.speedup}, {"kept", variant.is_kept}});
  }
  return described;
}

}  // namespace

std::string_view LayerTypeChooser::reason_for(size_t layer) const {
  if (result_.precisions.types[layer] != LayerType::Float32) return "its cluster was not kept";
  if (is_kept_wide(model_.layers()[layer])) return "--keep-float32 names it";
  if (options_.to == TargetPrecision::Tf32 && has_searched_ && lacks_tensor_cores())
    return "no GPU here has tensor cores to check it on";
  if (useful_types(model_.layers()[layer]).size() == 1)
    return "its weights are narrow already, too few, or past the type's range";
  return result_.reasons[layer];
}

Report LayerTypeChooser::describe_layers(const LayerTypes& types) const {
  Report layers = Report::array();
  std::map<std::string_view, Report> wide;
  for (size_t i = 0; i < types.size(); ++i) {
    const ModelLayers::Layer& layer = model_.layers()[i];
    Report described = describe_node(layer);
    if (types[i] == LayerType::Float32) wide[reason_for(i)].push_back(described);
    described.update({{"type", name_of(types[i])}, {"weights", layer.weights}, {"copies", Report::array()}});
    if (has_searched_ && types[i] != LayerType::Float32 && !layer.lacks_samples)
      described["error_share"] = result_.error_shares[i];
    for (const auto& copy : std::span(layer.copies).subspan(1)) described["copies"].push_back(copy.node->name());
    if (layer.calibration) described["calibration"] = tfgraft::describe(layer.calibration);
    layers.push_back(std::move(described));
  }
  Report in_float32 = Report::array();
  for (auto& [reason, nodes] : wide) in_float32.push_back({{"reason", reason}, {"nodes", std::move(nodes)}});
  return {{"in_float32", std::move(in_float32)}, {"layers", std::move(layers)}};
}

Report LayerTypeChooser::describe_weights(const LayerTypes& types) const {
  int64_t float32_bytes = 0;
  int64_t bytes = 0;
  // The lenders whose weights the model also holds in float32, and the entry points that need them so.
  std::map<size_t, int64_t> held_twice;
  EntryPoints needing;
  for (size_t i = 0; i < types.size(); ++i) {
    const ModelLayers::Layer& layer = model_.layers()[i];
    if (!layer.lender) {
      float32_bytes += layer.values.dense_bytes();
      bytes += std::llround(static_cast<double>(layer.weights) * bytes_of_a_weight(types[i]));
    } else if (types[i] == LayerType::Float32 && with_float32_arithmetic(types[*layer.lender]) != LayerType::Float32 &&
               useful_types(layer).size() > 1) {
      held_twice[*layer.lender] = layer.values.dense_bytes();
      needing.insert(layer.entry_points.begin(), layer.entry_points.end());
    }
  }
  int64_t extra_bytes = 0;
  for (const auto& [lender, own] : held_twice) extra_bytes += own;
  Report report{{"weight_bytes", bytes + extra_bytes}, {"float32_weight_bytes", float32_bytes}};
  if (extra_bytes > 0) report["unsampled"] = {{"entry_points", needing}, {"extra_bytes", extra_bytes}};
  return report;
}

Report LayerTypeChooser::explain_why_nothing_is_narrow() const {
  if (model_.layers().empty()) return {{"reason", "no layer runs on the native engine"}};
  std::map<std::string_view, int64_t> weights;
  for (size_t i = 0; i < model_.layers().size(); ++i) {
    if (!model_.layers()[i].lacks_samples) weights[reason_for(i)] += model_.layers()[i].weights;
  }
  if (weights.empty()) return {{"reason", "no layer of an entry point with samples runs on the native engine"}};
  const auto heaviest = std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; });
  Report explanation{
      {"reason", fmt::format("the reason for the largest share of the weights is that {}", heaviest->first)}};
  if (!has_searched_ || result_.variants.empty() || std::ranges::any_of(result_.variants, &TriedVariant::is_kept))
    return explanation;
  const TriedVariant& closest = *std::ranges::min_element(result_.variants, {}, &TriedVariant::error);
  const double allowed = kShareOfBudget * budget_->max_error;
  if (closest.error <= allowed) return explanation;
  explanation["reason"] =
      fmt::format("the most exact model that was tried is off by {:.2g}, where it may use {:.2g}, in {}", closest.error,
                  allowed, closest.where);
  // A search starts with the same variant whatever its budget, so only that one can be promised.
  const TriedVariant& first = result_.variants.front();
  if (std::isfinite(first.error))
    explanation.update({{"max_error", rounded_up(first.error / kShareOfBudget)}, {"speedup", first.speedup}});
  return explanation;
}

Report LayerTypeChooser::describe(const Selection& written, const ModelFacts& facts) const {
  std::set<const Cluster*> narrowed;
  double all_work = 0;
  for (const Choice& choice : written) {
    if (choice.narrowed) narrowed.insert(&choice.cluster());
    all_work += choice.cluster().work;
  }
  LayerTypes types = result_.precisions.types;
  std::set<const Node*> narrow_nodes;
  double narrow_work = 0;
  for (size_t i = 0; i < types.size(); ++i) {
    if (!narrowed.contains(model_.layers()[i].copies.front().cluster)) types[i] = LayerType::Float32;
    for (const auto& [cluster, graph, node] : model_.layers()[i].copies) {
      if (types[i] != LayerType::Float32 && narrow_nodes.insert(node).second)
        narrow_work += facts.of(*graph).work(*node);
    }
  }
  Report report{{"to", options_.target_name()},
                {"work_share", all_work > 0 ? narrow_work / all_work : 0},
                {"nodes_narrowed", narrow_nodes.size()},
                {"casts", 0},
                {"search_runs", result_.variants.size()},
                {"widens_at_load", result_.precisions.widens_at_load},
                {"sampled", sampled_},
                {"variants", describe_variants(result_.variants)}};
  report.update(describe_weights(types));
  report.update(describe_layers(types));
  if (narrow_nodes.empty()) report["nothing_narrowed"] = explain_why_nothing_is_narrow();
  if (has_samples_ || repeats_checked_plan_) report["fingerprint"] = fingerprint_of(written);
  if (budget_) report.update({{"metric", budget_->metric_name()}, {"budget", budget_->max_error}});
  if (has_searched_ && !narrowed.empty()) report["speedup"] = result_.speedup;
  return report;
}

}  // namespace tfgraft
