// Each layer starts with the type that gains most. While the model misses its budget, the layers that cost most error
// for what they gain step back to a more exact type, until their squared errors have shrunk as far as the model's must.
#include "tfgraft/precision/layers/layer_search.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tfgraft {
namespace {

/// Timing cannot tell apart what differs by less.
constexpr double kTimingNoise = 0.02;

constexpr std::string_view kSearchEnded = "the search ended before it could be narrowed within the budget";

class LayerSearch {
 public:
  LayerSearch(const std::vector<LayerChoices>& layers, LayerMeter& meter, SearchLimits limits,
              const std::function<void(const std::string&)>& progress)
      : layers_(layers), meter_(meter), limits_(limits), progress_(progress), float32_{LayerTypes(layers.size())} {
    result_.reasons.assign(layers.size(), "narrowing it gains nothing");
  }

  LayerSearchResult run() {
    progress_("timing each layer in each type");
    measure_gains();
    LayerPrecisions precisions = fastest_start();
    deadline_ = std::chrono::steady_clock::now() + limits_.time;
    bool is_found = fit_to_budget(precisions);
    if (is_found && result_.variants.back().speedup < 1 - kTimingNoise) {
      precisions.widens_at_load = true;
      for (size_t i = 0; i < layers_.size(); ++i) {
        precisions.types[i] = least_exact_up_to(i, with_float32_arithmetic(precisions.types[i]));
        std::erase_if(gains_[i], [](const auto& entry) { return !computes_in_float32(entry.first); });
      }
      is_found = fit_to_budget(precisions);
    }
    result_.precisions = is_found ? precisions : float32_;
    if (is_found) {
      result_.variants.back().is_kept = true;
      result_.speedup = result_.variants.back().speedup;
    }
    const double total = predicted_error(result_.precisions.types);
    for (size_t i = 0; i < layers_.size(); ++i)
      result_.error_shares.push_back(total == 0 ? 0 : error_of(i, result_.precisions.types[i]) / total);
    return std::move(result_);
  }

 private:
  LayerType least_exact_up_to(size_t layer, LayerType limit) const {
    return *std::prev(std::ranges::upper_bound(layers_[layer].types, limit));
  }

  LayerPrecisions all_up_to(LayerType limit) const {
    LayerPrecisions precisions;
    for (size_t i = 0; i < layers_.size(); ++i) precisions.types.push_back(least_exact_up_to(i, limit));
    return precisions;
  }

  /// A gain is the share of the model's time that a type saves, plus the share of its weights' bytes.
  void measure_gains() {
    std::set<LayerType> types;
    double all_weights = 0;
    for (const LayerChoices& layer : layers_) {
      types.insert(layer.types.begin(), layer.types.end());
      all_weights += static_cast<double>(layer.weights);
    }
    std::vector<LayerPrecisions> forms;
    for (const LayerType type : types) forms.push_back(all_up_to(type));
    const std::vector<LayerTimes> times = meter_.time(forms);
    const LayerTimes& wide = times.front();
    gains_.resize(layers_.size());
    for (size_t i = 0; i < layers_.size(); ++i) {
      double fastest = INFINITY;
      for (size_t form = 0; form < forms.size(); ++form) {
        const LayerType type = forms[form].types[i];
        // A less exact type must be clearly faster.
        const double handicap = 1 + (kTimingNoise * static_cast<double>(gains_[i].size()));
        const double own_seconds = times[form].layer_seconds[i];
        if (type == LayerType::Int4Weights && !layers_[i].takes_int4_for_its_size && handicap * own_seconds >= fastest)
          continue;
        fastest = std::min(fastest, own_seconds);
        double seconds = wide.layer_seconds[i] - (handicap * own_seconds);
        // Narrow weights need lose no time, since they can be widened at load.
        if (computes_in_float32(type)) seconds = std::max(seconds, 0.0);
        const double weights = static_cast<double>(layers_[i].weights) * (1 - (bytes_of_a_weight(type) / 4));
        gains_[i].try_emplace(type, (wide.seconds > 0 ? seconds / wide.seconds : 0) + (weights / all_weights));
      }
    }
  }

  /// Of the types that are more exact than `limit`, or of all.
  LayerType best_type(size_t layer, std::optional<LayerType> limit = std::nullopt) const {
    const std::map<LayerType, double>& gains = gains_[layer];
    const auto end = limit ? gains.lower_bound(*limit) : gains.end();
    return std::ranges::max_element(gains.begin(), end, {}, [](const auto& entry) { return entry.second; })->first;
  }

  /// Each layer was timed among layers of the same type. Layers of mixed types convert what they hand on, which may
  /// cost more than the mix gains.
  LayerPrecisions fastest_start() {
    LayerPrecisions mixed;
    LayerPrecisions integers;
    for (size_t i = 0; i < layers_.size(); ++i) {
      mixed.types.push_back(best_type(i));
      const LayerType last = least_exact_up_to(i, LayerType::CoarseInt8);
      integers.types.push_back(mixed.types[i] < LayerType::Int8 && last >= LayerType::Int8 ? last : mixed.types[i]);
    }
    if (mixed.types == integers.types) return mixed;
    const std::vector<LayerTimes> times = meter_.time({mixed, integers});
    return times[1].seconds < times[0].seconds * (1 - kTimingNoise) ? integers : mixed;
  }

  double error_of(size_t layer, LayerType type) {
    // No narrow layer is free of blame for what the whole model shows.
    constexpr double kLeastError = 1e-16;
    if (type == LayerType::Float32) return 0;
    const auto [known, is_new] = errors_.try_emplace({layer, type});
    if (is_new) {
      progress_(fmt::format("measuring the error of layer {} of {}", layer + 1, layers_.size()));
      known->second = std::max(meter_.squared_error(layer, type), kLeastError);
    }
    return known->second;
  }

  double predicted_error(const LayerTypes& types) {
    double total = 0;
    for (size_t i = 0; i < types.size(); ++i) total += error_of(i, types[i]);
    return total;
  }

  /// Until the predicted squared error is this share of what it was.
  void step_back(LayerTypes& types, double share) {
    const auto relief_for_loss = [&](size_t layer) {
      if (types[layer] == LayerType::Float32) return -1.0;
      const LayerType next = best_type(layer, types[layer]);
      // Another narrow type is taken to halve the error, until it is measured.
      const double relief = error_of(layer, types[layer]) * (next == LayerType::Float32 ? 1 : 0.5);
      return relief / std::max(gains_[layer].at(types[layer]) - gains_[layer].at(next), 1e-9);
    };
    std::vector<size_t> all(types.size());
    std::iota(all.begin(), all.end(), 0);
    for (const double target = share * predicted_error(types); predicted_error(types) > target;) {
      const size_t worst = std::ranges::max(all, {}, relief_for_loss);
      types[worst] = best_type(worst, types[worst]);
      result_.reasons[worst] = "narrowing it would break the error budget";
    }
  }

  /// For one last try, with int16 or float16 wherever a coarser type was. False if that is nothing new and narrow.
  bool retreat_to_finest_16_bits(LayerTypes& types) {
    const LayerTypes before = types;
    for (size_t i = 0; i < types.size(); ++i) {
      if (types[i] >= LayerType::BFloat16) types[i] = best_type(i, LayerType::BFloat16);
      if (types[i] != before[i]) result_.reasons[i] = kSearchEnded;
    }
    return std::exchange(may_retreat_, false) && types != float32_.types &&
           (result_.variants.empty() || types != result_.variants.back().precisions.types);
  }

  /// False if nothing narrow was found that fits.
  bool fit_to_budget(LayerPrecisions& precisions) {
    while (precisions.types != float32_.types) {
      const bool has_time = result_.variants.empty() || std::chrono::steady_clock::now() < deadline_;
      if ((!has_time || std::ssize(result_.variants) >= limits_.runs) && !retreat_to_finest_16_bits(precisions.types))
        return give_up(kSearchEnded);
      progress_(fmt::format("searching within the error budget: run {}", result_.variants.size() + 1));
      const Verdict verdict = meter_.judge(precisions);
      if (verdict.status != Verdict::Status::Failed && !verdict.covers_every_output())
        return give_up(
            "an output cannot be judged; give --samples for it, or leave it out with --signature or --outputs");
      const std::vector<LayerTimes> times = meter_.time({float32_, precisions});
      result_.variants.push_back(
          {precisions, verdict.error, times[1].seconds > 0 ? times[0].seconds / times[1].seconds : 1, verdict.detail});
      const double allowed = kShareOfBudget * verdict.bound;
      if (verdict.upholds_every_output() && verdict.error <= allowed) return true;
      // A little further than the squares ask for, but a wild error says little of how far to go.
      const double ratio = verdict.error > allowed ? allowed / verdict.error : 1;
      step_back(precisions.types, std::max(0.9 * ratio * ratio, 0.01));
    }
    return false;
  }

  bool give_up(std::string_view reason) {
    std::ranges::fill(result_.reasons, reason);
    return false;
  }

  const std::vector<LayerChoices>& layers_;
  LayerMeter& meter_;
  SearchLimits limits_;
  const std::function<void(const std::string&)>& progress_;
  LayerPrecisions float32_;
  Deadline deadline_;
  bool may_retreat_ = true;
  std::vector<std::map<LayerType, double>> gains_;
  std::map<std::pair<size_t, LayerType>, double> errors_;
  LayerSearchResult result_;
};

}  // namespace

LayerSearchResult search_layer_types(const std::vector<LayerChoices>& layers, LayerMeter& meter, SearchLimits limits,
                                     const std::function<void(const std::string&)>& progress) {
  if (layers.empty()) return {};
  return LayerSearch(layers, meter, limits, progress).run();
}

}  // namespace tfgraft
