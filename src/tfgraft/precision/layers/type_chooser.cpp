#include "tfgraft/precision/layers/type_chooser.h"

#include <algorithm>
#include <cmath>

#include "tfgraft/ir/name_patterns.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

class ModelMeter : public LayerMeter {
 public:
  ModelMeter(ModelLayers& model, const SelectionJudge& judge) : model_(model), judge_(judge) {}

  std::vector<LayerTimes> time(const std::vector<LayerPrecisions>& forms) override { return model_.time(forms); }
  double squared_error(size_t layer, LayerType type) override { return model_.squared_error(layer, type); }
  Verdict judge(const LayerPrecisions& precisions) override { return judge_(model_.with(precisions)); }

 private:
  ModelLayers& model_;
  const SelectionJudge& judge_;
};

ModelLayers calibrated_model(const Selection& clusters, LayerTypeChooser::Means means, const Console& console) {
  console.progress("calibrating");
  return {clusters, means.trials, means.checker ? means.checker->calibration_examples() : std::vector<Example>()};
}

std::string_view name_of(LayerType type) { return kLayerTypeNames.at(static_cast<size_t>(type)); }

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

LayerTypeChooser::LayerTypeChooser(const NarrowingSearch& options, const Selection& clusters, Means means,
                                   const SelectionJudge& judge, const Console& console)
    : options_(options.options), model_(calibrated_model(clusters, means, console)) {
  if (!options_.allowed.empty()) console.warn("--allow has no effect on the native engine, which tries every layer");
  if (means.plan) {
    follow(*means.plan);
    // Here such a layer would compute in float32, and the check would not see the error that it has elsewhere.
    for (const LayerType type : result_.precisions.types) {
      if (!means.checker || !may_round_data(type) || model_.suits_this_machine(type)) continue;
      const bool is_for_cpu = type == LayerType::BFloat16Products && model_.device() == DeviceKind::Cpu;
      throw BadInput("--plan: its {} layers can be checked only on {}; or give --no-verify", name_of(type),
                     is_for_cpu ? "a CPU with AVX512-BF16" : "a GPU from Ampere on");
    }
  } else if (!means.checker) {
    follow_rule();
  } else {
    if (lacks_tensor_cores()) console.warn("no GPU here has tensor cores to check on, so only weights are narrowed");
    std::vector<LayerChoices> choices;
    for (const ModelLayers::Layer& layer : model_.layers())
      choices.push_back({layer.weights, useful_types(layer), options_.to == TargetPrecision::Int4});
    ModelMeter meter(model_, judge);
    result_ = search_layer_types(choices, meter, options.limits, console.progress);
    tolerance_ = means.checker->tolerance();
  }
}

bool LayerTypeChooser::lacks_tensor_cores() const {
  return model_.device() == DeviceKind::Cuda && !options_.weights_only &&
         !model_.suits_this_machine(LayerType::Tf32Products);
}

bool LayerTypeChooser::is_kept_wide(const ModelLayers::Layer& layer) const {
  return std::ranges::any_of(layer.reading_nodes, [&](const Node* node) { return matches_any(options_.kept, *node); });
}

LayerTypes LayerTypeChooser::allowed_types(const ModelLayers::Layer& layer) const {
  const auto is_allowed = [&](LayerType type) {
    if (type == LayerType::Float32) return true;
    if (is_kept_wide(layer) || (!computes_in_float32(type) && options_.weights_only)) return false;
    if (options_.to == TargetPrecision::Auto) return true;
    if (type == LayerType::Int4Weights) return options_.allows_int4();
    if (multiplies_bytes(type)) return options_.computes_in_int8();
    if (type == LayerType::Int8Weights) return options_.allows_int8();
    if (options_.to == TargetPrecision::Int16) return with_float32_arithmetic(type) == LayerType::Float16;
    if (type == LayerType::Int16) return false;
    if (type == LayerType::Tf32Products) return options_.to == TargetPrecision::Tf32;
    return options_.to == (type < LayerType::BFloat16 ? TargetPrecision::Float16 : TargetPrecision::BFloat16);
  };
  LayerTypes types;
  std::ranges::copy_if(layer.types, std::back_inserter(types), is_allowed);
  return types;
}

LayerTypes LayerTypeChooser::useful_types(const ModelLayers::Layer& layer) const {
  LayerTypes types = allowed_types(layer);
  std::erase_if(types, [&](LayerType type) {
    return !model_.suits_this_machine(type) || (multiplies_bytes(type) && !layer.knows_its_inputs);
  });
  return types;
}

void LayerTypeChooser::follow(const RecordedPlan& plan) {
  result_.precisions.widens_at_load = plan.widens_at_load();
  std::map<const Node*, size_t> earlier;
  for (const ModelLayers::Layer& layer : model_.layers()) {
    const auto [cluster, node] = layer.copies.front();
    const LayerTypes planned = plan.layer_types_of(cluster->region.name, node->name());
    const size_t position = earlier[node]++;
    const LayerType type = position < planned.size() && !is_kept_wide(layer) ? planned[position] : LayerType::Float32;
    if (std::ranges::count(allowed_types(layer), type) == 0) {
      throw BadInput("--plan: layer '{}' cannot be {}; a plan fits the model and the flags that made it", node->name(),
                     name_of(type));
    }
    result_.precisions.types.push_back(type);
    result_.reasons.emplace_back("the plan leaves it so");
  }
}

void LayerTypeChooser::follow_rule() {
  for (const ModelLayers::Layer& layer : model_.layers()) {
    // A GPU's model may be written on a machine that has none.
    const bool is_for_gpu = model_.device() == DeviceKind::Cuda;
    LayerTypes types = is_for_gpu ? allowed_types(layer) : useful_types(layer);
    std::erase_if(types, [&](LayerType type) {
      if (is_for_gpu) return type >= LayerType::Int8;
      if (type == LayerType::Int4Weights) return options_.to != TargetPrecision::Int4;
      if (type == LayerType::Int16) return false;
      return type == LayerType::CoarseInt8 || !(layer.suits_integers || computes_in_float32(type));
    });
    result_.precisions.types.push_back(types.back());
    result_.reasons.emplace_back("with --no-verify, its speed in a narrower type cannot be measured");
  }
}

std::string_view LayerTypeChooser::reason_for(size_t layer) const {
  if (result_.precisions.types[layer] != LayerType::Float32) return "its cluster was not kept";
  if (is_kept_wide(model_.layers()[layer])) return "--keep-float32 names it";
  if (options_.to == TargetPrecision::Tf32 && tolerance_ && lacks_tensor_cores())
    return "no GPU here has tensor cores to check it on";
  if (useful_types(model_.layers()[layer]).size() == 1)
    return "its weights are narrow already, too few, or past the type's range";
  return result_.reasons[layer];
}

Report LayerTypeChooser::describe(const Selection& written, const ModelFacts& facts) const {
  std::set<const Cluster*> narrowed;
  double all_work = 0;
  for (const Choice& choice : written) {
    if (choice.narrowed) narrowed.insert(&choice.cluster());
    all_work += choice.cluster().work;
  }
  Report layers = Report::array();
  std::map<std::string_view, Report> wide;
  std::set<const Node*> narrow_nodes;
  double narrow_work = 0;
  int64_t weights = 0;
  int64_t weight_bytes = 0;
  for (size_t i = 0; i < model_.layers().size(); ++i) {
    const ModelLayers::Layer& layer = model_.layers()[i];
    const auto [cluster, node] = layer.copies.front();
    const LayerType type = narrowed.contains(cluster) ? result_.precisions.types[i] : LayerType::Float32;
    Report described{{"name", node->name()}, {"op", node->op().str()}, {"function", cluster->region.name}};
    if (type == LayerType::Float32) wide[reason_for(i)].push_back(described);
    described.update({{"type", name_of(type)}, {"weights", layer.weights}, {"copies", Report::array()}});
    if (!result_.error_shares.empty() && type != LayerType::Float32) described["error_share"] = result_.error_shares[i];
    for (const auto& [own_cluster, copy] : layer.copies) {
      if (copy != node) described["copies"].push_back(copy->name());
      if (type != LayerType::Float32 && narrow_nodes.insert(copy).second)
        narrow_work += facts.of(*own_cluster->region.graph).work(*copy);
    }
    layers.push_back(std::move(described));
    weights += layer.weights;
    weight_bytes += std::llround(static_cast<double>(layer.weights) * bytes_of_a_weight(type));
  }
  Report in_float32 = Report::array();
  for (auto& [reason, nodes] : wide) in_float32.push_back({{"reason", reason}, {"nodes", std::move(nodes)}});
  Report report{{"to", options_.target_name()},
                {"work_share", all_work > 0 ? narrow_work / all_work : 0},
                {"nodes_narrowed", narrow_nodes.size()},
                {"casts", 0},
                {"search_runs", result_.variants.size()},
                {"in_float32", std::move(in_float32)},
                {"weight_bytes", weight_bytes},
                {"float32_weight_bytes", weights * sizeof(float)},
                {"widens_at_load", result_.precisions.widens_at_load},
                {"layers", std::move(layers)},
                {"variants", describe_variants(result_.variants)}};
  if (tolerance_)
    report.update(
        {{"metric", kMetricNames.at(static_cast<size_t>(tolerance_->metric))}, {"budget", tolerance_->max_error}});
  if (tolerance_ && !narrowed.empty()) report["speedup"] = result_.speedup;
  return report;
}

}  // namespace tfgraft
