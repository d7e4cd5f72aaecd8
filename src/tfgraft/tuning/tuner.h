#pragma once

#include "tfgraft/tuning/racer.h"

namespace tfgraft {

struct TuningOptions {
  enum class Goal : uint8_t { Latency, Throughput };
  Goal goal = Goal::Latency;
  /// The limit on all timing together.
  Seconds budget{45};
};

/// Another backend, whose clusters are compiled only if there is time to try them.
struct Rival {
  std::string_view title;
  std::function<Selection()> compile;
};

struct TuningCandidates {
  /// What the others must beat.
  Selection first;
  std::vector<Rival> rivals;
  /// Whether the plain graph may be raced, if even no offload is slower than the original.
  bool has_plain_graph = false;
  /// Only the schedules of the first clusters are tried, since none may go back to TensorFlow.
  bool must_keep_first = false;
  /// The first clusters leave nothing to TensorFlow, which is worth more than what one of them might gain there.
  bool first_is_whole = false;
  /// The cores that the backends plan their variants for.
  int cores = 1;
};

/// One variant of the model, timed against the best before it.
struct TuningStep {
  std::string change;
  double speedup;
  bool kept;
};

struct TuningResult {
  /// Never the original. It has no clusters if they would make the model slower than the original.
  Contestant best;
  /// Over the original; absent if the original could not be timed.
  std::optional<double> speedup;
  std::vector<TuningStep> steps;
  bool ran_out_of_time = false;
  /// Other programs ran meanwhile, so the first candidates were kept whatever was measured.
  bool machine_was_busy = false;
  /// The clusters of the models that failed to run, with the message.
  std::map<const CompiledCluster*, std::string> failures;

  /// Why a cluster that was offered is not in the result.
  std::string reason_against(const Choice& choice) const;
};

/// Finds the fastest backend and schedule for each cluster. A cluster's variants are ranked by themselves, but only a
/// race of whole models decides, since a cluster's cost includes what it does to the threads and caches of its
/// neighbours.
TuningResult tune(const TuningCandidates& candidates, Racer& racer, Seconds budget,
                  const std::function<void(const std::string&)>& progress);

}  // namespace tfgraft
