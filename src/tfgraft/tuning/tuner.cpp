#include "tfgraft/tuning/tuner.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace tfgraft {
namespace {

/// A variant must win by this much, so that noise does not choose.
constexpr double kMargin = 1.02;
/// A rival compiles for each shape and holds more memory, so it must win by this much over the first backend.
constexpr double kRivalMargin = 1.1;
/// How many of a cluster's variants are raced in the whole model.
constexpr size_t kMostFinalists = 2;
/// Variants are tried for this share of the budget, so that time is left for the race against the original.
constexpr double kVariantsShare = 2.0 / 3;
/// Ranking one cluster's variants may take this share of the budget, so that time is left for the races.
constexpr double kRankingShare = 0.25;

bool lies_within(const Choice& choice, const Selection& others) {
  return std::ranges::any_of(others, [&](const Choice& other) {
    return std::ranges::count(other.cluster().members, choice.cluster().members.front()) > 0;
  });
}

/// The rows that the model really gives the cluster; 0 if they are unknown or it is not split.
int64_t rows_of(const CompiledCluster& compiled) {
  const Ints& axes = compiled.job.cluster.batch.input_axes;
  const auto axis = std::ranges::find_if(axes, [](int64_t each) { return each >= 0; });
  if (axis == axes.end() || !compiled.real_inputs) return 0;
  return compiled.job.trial_inputs.value().at(axis - axes.begin()).dims().at(*axis);
}

class Tuner {
 public:
  Tuner(const TuningCandidates& candidates, Racer& racer, Seconds budget,
        const std::function<void(const std::string&)>& progress)
      : candidates_(candidates), racer_(racer), budget_(budget), progress_(progress) {}

  TuningResult run() {
    const Contestant first{.clusters = candidates_.first};
    result_.best = first;
    result_.machine_was_busy = racer_.is_machine_busy();
    if (!result_.machine_was_busy) try_variants();
    make_no_slower_than_original();
    // The load may have come while the variants were timed.
    if (!result_.machine_was_busy && result_.best != first && result_.failures.empty() && racer_.is_machine_busy()) {
      result_ = {.best = first, .machine_was_busy = true};
      make_no_slower_than_original();
    }
    return std::move(result_);
  }

 private:
  void try_variants() {
    const std::vector<Selection> groups = group_equal_clusters(candidates_.first);
    if (candidates_.must_keep_first) {
      for (const Selection& group : groups) tune_schedule(group);
      return;
    }
    // The schedule of the heaviest cluster may decide between the backends. Those of the others wait.
    if (!groups.empty()) tune_schedule(groups.front());
    bool first_leads = !groups.empty() && !challenge({}, "everything in TensorFlow");
    for (const Rival& rival : candidates_.rivals) {
      if (try_everywhere(rival)) first_leads = false;
    }
    if (!first_leads || groups.size() == 1) return;
    for (const Selection& group : groups) {
      if (&group != &groups.front()) tune_schedule(group);
      if (!candidates_.first_is_whole) try_in_tensorflow(group);
    }
  }

  bool has_time() {
    result_.ran_out_of_time |= std::chrono::steady_clock::now() - started_ > budget_ * kVariantsShare;
    return !result_.ran_out_of_time;
  }

  /// The challenger's speedup. Nothing if time ran out in this race or an earlier one.
  std::optional<double> race(const Contestant& challenger, const Contestant& incumbent) {
    if (was_cut_short_) return std::nullopt;
    const RaceResult result = racer_.race(challenger, incumbent);
    if (result.was_cut_short) {
      was_cut_short_ = result_.ran_out_of_time = true;
      return std::nullopt;
    }
    if (result.speedup > 0 && std::isfinite(result.speedup)) return result.speedup;
    const Contestant& failed = result.speedup == 0 ? challenger : incumbent;
    for (const Choice& choice : failed.clusters) result_.failures[choice.compiled] = result.failure;
    return result.speedup;
  }

  bool brings_rival_for_first(const Contestant& contestant) const {
    if (candidates_.first.empty()) return false;
    const auto is_first = [&](const Choice& choice) {
      return choice.compiled->backend == candidates_.first.front().compiled->backend;
    };
    const auto rivals_in = [&](const Selection& clusters) {
      return std::ssize(clusters) - std::ranges::count_if(clusters, is_first);
    };
    return std::ranges::any_of(result_.best.clusters, is_first) &&
           rivals_in(contestant.clusters) > rivals_in(result_.best.clusters);
  }

  /// Races a contestant against the best, and returns whether it is now the best.
  bool replace_if_faster(Contestant contestant, const std::string& change) {
    const std::optional<double> speedup = race(contestant, result_.best);
    if (!speedup) return false;
    const bool wins = *speedup > (brings_rival_for_first(contestant) ? kRivalMargin : kMargin);
    result_.steps.push_back({change, *speedup, wins});
    if (wins) result_.best = std::move(contestant);
    return wins;
  }

  bool challenge(Selection clusters, const std::string& change) {
    if (!has_time()) return false;
    progress_("timing: " + change);
    return replace_if_faster({.clusters = std::move(clusters)}, change);
  }

  /// The few of a cluster's variants that are fastest by themselves, the fastest first.
  std::vector<Variant> finalists(const Choice& choice) {
    // Variants are ways to use the cores.
    if (choice.schedule.device != DeviceKind::Cpu) return {};
    const CompiledCluster& compiled = *choice.compiled;
    const Cluster& cluster = compiled.job.cluster;
    std::vector<Variant> variants = compiled.backend->variants(cluster, rows_of(compiled), candidates_.cores);
    if (variants.size() <= kMostFinalists) return variants;
    std::multimap<double, Variant> by_seconds;
    const auto deadline = std::chrono::steady_clock::now() + (budget_ * kRankingShare);
    for (const Variant& variant : variants) {
      if (!has_time() || std::chrono::steady_clock::now() > deadline) break;
      progress_(fmt::format("timing by itself: '{}' {}", cluster.name(), variant.description));
      by_seconds.emplace(racer_.seconds_alone({&compiled, variant.schedule, choice.narrowed}), variant);
    }
    variants.clear();
    for (const auto& [seconds, variant] : by_seconds) {
      if (variants.size() < kMostFinalists) variants.push_back(variant);
    }
    return variants;
  }

  void tune_schedule(const Selection& group) {
    for (const Variant& variant : finalists(group.front())) {
      Selection clusters = result_.best.clusters;
      for (Choice& choice : clusters) {
        if (lies_within(choice, group)) choice.schedule = variant.schedule;
      }
      challenge(clusters, fmt::format("'{}' {}", group.front().cluster().name(), variant.description));
    }
  }

  void try_in_tensorflow(const Selection& group) {
    Selection clusters = result_.best.clusters;
    std::erase_if(clusters, [&](const Choice& choice) { return lies_within(choice, group); });
    challenge(clusters, fmt::format("'{}' in TensorFlow", group.front().cluster().name()));
  }

  /// Returns whether the rival won.
  bool try_everywhere(const Rival& rival) {
    if (!has_time()) return false;
    const Selection clusters = rival.compile();
    if (clusters.empty() || !challenge(clusters, fmt::format("{} wherever it can", rival.title))) return false;
    const std::vector<Selection> groups = group_equal_clusters(clusters);
    if (groups.size() == 1) return true;
    for (const Selection& group : groups) try_in_tensorflow(group);
    return true;
  }

  /// Infinity if the original fails, or if there is no time to tell.
  double compare_with_original() {
    progress_("timing the result against the original");
    const double speedup =
        race(result_.best, {Contestant::Graph::Original}).value_or(std::numeric_limits<double>::infinity());
    result_.speedup = std::isfinite(speedup) ? std::optional(speedup) : std::nullopt;
    return speedup;
  }

  void make_no_slower_than_original() {
    double speedup = compare_with_original();
    if (candidates_.must_keep_first || (result_.machine_was_busy && speedup > 0)) return;
    if (speedup < 1 && !result_.best.clusters.empty()) {
      if (speedup > 0) {
        result_.steps.push_back({"no offload, since the original was faster", 1 / speedup, true});
      } else {
        result_.steps.push_back({"no offload, since it failed to run", 0, true});
      }
      result_.best = {};
      speedup = compare_with_original();
    }
    if (speedup >= 1 || !candidates_.has_plain_graph) return;
    if (replace_if_faster({Contestant::Graph::Plain}, "the original's own ops, since the optimised ones were slower"))
      compare_with_original();
  }

  const TuningCandidates& candidates_;
  Racer& racer_;
  Seconds budget_;
  const std::function<void(const std::string&)>& progress_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  bool was_cut_short_ = false;
  TuningResult result_;
};

}  // namespace

std::string TuningResult::reason_against(const Choice& choice) const {
  const auto failure = failures.find(choice.compiled);
  if (failure == failures.end()) return "the model measured faster without its cluster";
  return "with its cluster the model failed to run: " + failure->second;
}

TuningResult tune(const TuningCandidates& candidates, Racer& racer, Seconds budget,
                  const std::function<void(const std::string&)>& progress) {
  return Tuner(candidates, racer, budget, progress).run();
}

}  // namespace tfgraft
