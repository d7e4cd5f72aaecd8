#include "tfgraft/precision/layers/type_chooser.h"

#include <algorithm>

#include "program/checksum.h"
#include "tfgraft/ir/name_patterns.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

/// Shows a search some of a model's layers, and only the entry points that run them.
class ModelMeter : public LayerMeter {
 public:
  /// The layers all have samples, or all lack them. The others are as in `rest`.
  ModelMeter(ModelLayers& model, std::vector<size_t> layers, LayerPrecisions rest, const SelectionJudge& judge)
      : model_(model),
        layers_(std::move(layers)),
        lack_samples_(model.layers()[layers_.front()].lacks_samples),
        rest_(std::move(rest)),
        judge_(judge) {
    for (const size_t i : layers_)
      entry_points_.insert(model.layers()[i].entry_points.begin(), model.layers()[i].entry_points.end());
  }

  LayerPrecisions for_all_layers(const LayerPrecisions& own) const {
    LayerPrecisions all = rest_;
    for (size_t i = 0; i < layers_.size(); ++i) all.types[layers_[i]] = own.types[i];
    if (!lack_samples_) all.widens_at_load = own.widens_at_load;
    return all;
  }

  std::vector<LayerTimes> time(const std::vector<LayerPrecisions>& forms) override {
    std::vector<LayerPrecisions> wholes;
    for (const LayerPrecisions& form : forms) wholes.push_back(for_all_layers(form));
    std::vector<LayerTimes> times;
    for (const LayerTimes& whole : model_.time(wholes, lack_samples_)) {
      LayerTimes& own = times.emplace_back(LayerTimes{whole.seconds});
      for (const size_t i : layers_) own.layer_seconds.push_back(whole.layer_seconds[i]);
    }
    return times;
  }

  double squared_error(size_t layer, LayerType type) override { return model_.squared_error(layers_[layer], type); }

  Verdict judge(const LayerPrecisions& precisions) override {
    Verdict verdict = judge_(model_.with(for_all_layers(precisions)));
    std::erase_if(verdict.outputs,
                  [&](const Verdict::Output& each) { return !entry_points_.contains(each.signature); });
    verdict.lacks_a_signature = std::ranges::any_of(entry_points_, [&](const std::string& name) {
      return std::ranges::count(verdict.outputs, name, &Verdict::Output::signature) == 0;
    });
    for (const std::string& name : entry_points_) {
      const auto has_passed = [&](const Verdict::Output& each) {
        return each.signature == name && each.status == Verdict::Status::Passed;
      };
      const auto outputs = std::ranges::count(verdict.outputs, name, &Verdict::Output::signature);
      if (outputs == 0 || std::ranges::count_if(verdict.outputs, has_passed) < outputs) objectors_.insert(name);
    }
    return verdict;
  }

  /// The entry points that have failed a variant, or could not judge it.
  const EntryPoints& objectors() const { return objectors_; }

 private:
  ModelLayers& model_;
  std::vector<size_t> layers_;
  bool lack_samples_;
  LayerPrecisions rest_;
  const SelectionJudge& judge_;
  EntryPoints entry_points_;
  EntryPoints objectors_;
};

EntryPoints sampled_entry_points(LayerTypeChooser::Means means) {
  EntryPoints sampled;
  if (means.checker) sampled = entry_points_of(means.checker->usable_examples(), /*only_samples=*/true);
  return sampled.empty() && means.plan ? means.plan->sampled_entry_points() : sampled;
}

RecordedPlan::Layer planned_for(const ModelLayers::Layer& layer, const RecordedPlan& plan) {
  const ModelLayers::Layer::Copy& first = layer.copies.front();
  return plan.layer_of(first.cluster->region.name, first.node->name(), layer.position_in_node);
}

}  // namespace

std::string LayerTypeChooser::fingerprint_of(const Selection& clusters) {
  uint64_t total = 0;
  for (const Choice& choice : clusters) {
    uint64_t checksum = stored_form::checksum_after(0, choice.artifact().program);
    for (const Tensor& weight : choice.compiled->job.portable.weights) {
      if (weight.is_plain()) checksum = stored_form::checksum_after(checksum, weight.bytes());
    }
    for (const auto& [position, narrow] : choice.artifact().narrow_weights)
      checksum = stored_form::checksum_after(checksum, narrow.bytes.bytes());
    total += checksum;
  }
  return fmt::format("{:016x}", total);
}

LayerTypeChooser::LayerTypeChooser(const NarrowingSearch& options, const Model& model, const Selection& clusters,
                                   Means means, const SelectionJudge& judge, const Console& console)
    : options_(options.options),
      sampled_(sampled_entry_points(means)),
      model_(model, clusters, sampled_),
      has_samples_(means.checker && !entry_points_of(means.checker->usable_examples(), true).empty()) {
  if (!options_.allowed.empty()) console.warn("--allow has no effect on the native engine, which tries every layer");
  if (means.checker && sampled_.empty() && options_.computes_in_int8())
    console.warn(
        "without --samples only the weights become int8, since the scales of the inputs are unknown; give at least 32 "
        "rows");
  console.progress("calibrating");
  if (means.checker && means.trials && (has_samples_ || !means.plan))
    model_.find_inputs(*means.trials, means.checker->calibration_examples());
  if (means.checker) budget_ = means.checker->tolerance();
  result_.precisions.types.resize(model_.layers().size());
  result_.reasons.resize(model_.layers().size());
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
    has_searched_ = true;
    result_.error_shares.resize(model_.layers().size());
    search(/*lacking_samples=*/false, *means.checker, judge, options.limits, console);
    model_.share_weights(result_.precisions.types);
    search(/*lacking_samples=*/true, *means.checker, judge, options.limits, console);
  }
}

void LayerTypeChooser::search(bool lacking_samples, const Checker& checker, const SelectionJudge& judge,
                              SearchLimits limits, const Console& console) {
  const EntryPoints judged = entry_points_of(checker.usable_examples(), /*only_samples=*/false);
  std::vector<size_t> searched;
  std::vector<LayerChoices> choices;
  for (size_t i = 0; i < model_.layers().size(); ++i) {
    const ModelLayers::Layer& layer = model_.layers()[i];
    if (layer.lacks_samples != lacking_samples) continue;
    if (lacking_samples && !std::ranges::includes(judged, layer.entry_points)) {
      result_.reasons[i] = "its entry point has no samples, and refuses made-up inputs";
    } else if (layer.lender && result_.precisions.types[*layer.lender] == LayerType::Float32) {
      result_.reasons[i] = "it shares its weights with a layer that stays float32";
    } else {
      searched.push_back(i);
      choices.push_back({layer.weights, types_to_search(layer), options_.to == TargetPrecision::Int4});
    }
  }
  if (searched.empty()) return;
  ModelMeter meter(model_, searched, result_.precisions, judge);
  LayerSearchResult found = search_layer_types(choices, meter, limits, console.progress);
  result_.precisions = meter.for_all_layers(found.precisions);
  for (size_t i = 0; i < searched.size(); ++i) result_.reasons[searched[i]] = found.reasons[i];
  if (lacking_samples) return;
  for (const std::string& name : meter.objectors()) {
    if (sampled_.empty() || sampled_.contains(name)) continue;
    console.warn(
        fmt::format("'{}' has no samples, and keeps wide some layers that it runs with other entry points; give "
                    "--samples for it, or leave it out with --signature",
                    name));
  }
  for (size_t i = 0; i < searched.size(); ++i) result_.error_shares[searched[i]] = found.error_shares[i];
  result_.speedup = found.speedup;
  result_.variants = std::move(found.variants);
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
    const bool is_float16 = with_float32_arithmetic(type) == LayerType::Float16;
    return options_.to == (is_float16 ? TargetPrecision::Float16 : TargetPrecision::BFloat16);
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

LayerTypes LayerTypeChooser::types_to_search(const ModelLayers::Layer& layer) const {
  LayerTypes types = useful_types(layer);
  if (!layer.lender) return types;
  const LayerType lent = result_.precisions.types[*layer.lender];
  std::erase_if(types, [&](LayerType type) {
    return type != LayerType::Float32 && type != lent && type != with_float32_arithmetic(lent);
  });
  return types;
}

void LayerTypeChooser::follow(const RecordedPlan& plan) {
  std::set<std::pair<std::string, std::string>> places;
  for (const ModelLayers::Layer& layer : model_.layers())
    places.emplace(layer.copies.front().cluster->region.name, layer.copies.front().node->name());
  plan.require_layers_among(places);
  if (std::ranges::none_of(model_.layers(),
                           [](const ModelLayers::Layer& layer) { return static_cast<bool>(layer.calibration); })) {
    std::vector<LayerCalibration> calibrations;
    for (const ModelLayers::Layer& layer : model_.layers())
      calibrations.push_back(planned_for(layer, plan).calibration);
    model_.calibrate(calibrations);
  }
  result_.precisions.widens_at_load = plan.widens_at_load();
  for (size_t i = 0; const ModelLayers::Layer& layer : model_.layers()) {
    const LayerType type = is_kept_wide(layer) ? LayerType::Float32 : planned_for(layer, plan).type;
    if (std::ranges::count(allowed_types(layer), type) == 0) {
      throw BadInput("--plan: layer '{}' cannot be {}; a plan fits the model and the flags that made it",
                     layer.copies.front().node->name(), name_of(type));
    }
    result_.precisions.types[i++] = type;
  }
  std::ranges::fill(result_.reasons, "the plan leaves it so");
  model_.share_weights(result_.precisions.types);
  const bool is_narrow =
      std::ranges::any_of(result_.precisions.types, [](LayerType type) { return type != LayerType::Float32; });
  repeats_checked_plan_ = is_narrow && !has_samples_ && !plan.checked_fingerprint().empty() &&
                          plan.checked_fingerprint() == fingerprint_of(narrowed_clusters());
}

void LayerTypeChooser::follow_rule() {
  std::ranges::fill(result_.reasons, "with --no-verify, its speed in a narrower type cannot be measured");
  for (size_t i = 0; const ModelLayers::Layer& layer : model_.layers()) {
    // A GPU's model may be written on a machine that has none.
    const bool is_for_gpu = model_.device() == DeviceKind::Cuda;
    LayerTypes types = is_for_gpu ? allowed_types(layer) : useful_types(layer);
    std::erase_if(types, [&](LayerType type) {
      if (is_for_gpu) return type >= LayerType::Int8;
      if (type == LayerType::Int4Weights) return options_.to != TargetPrecision::Int4;
      if (type == LayerType::Int16) return false;
      return type == LayerType::CoarseInt8 || !(layer.suits_integers || computes_in_float32(type));
    });
    result_.precisions.types[i++] = types.back();
  }
}

}  // namespace tfgraft
