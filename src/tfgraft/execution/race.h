#pragma once

#include "tfgraft/execution/reference.h"

namespace tfgraft {

/// Times two models in turns, so that a change in the machine's load falls on both alike.
class Racer {
 public:
  /// With one caller it compares median latencies, and with more, calls a second.
  Racer(TensorFlow& tensorflow, std::vector<Example> examples, int callers);

  /// How many times as fast the challenger is: the geometric mean over the examples. 0 if it fails, and infinity if
  /// only the incumbent does. Both stay loaded.
  double speedup(const Callable& challenger, const Callable& incumbent);
  /// The message of the last model that failed.
  const std::string& failure() const { return failure_; }

 private:
  /// Nothing if the model fails.
  std::optional<double> seconds_per_call(const Callable& model, const Example& example);

  TensorFlow& tensorflow_;
  std::vector<Example> examples_;
  int callers_;
  std::string failure_;
};

}  // namespace tfgraft
