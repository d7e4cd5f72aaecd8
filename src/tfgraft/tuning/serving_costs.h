#pragma once

#include "tfgraft/check/reference.h"

namespace tfgraft {

/// What a model costs besides its speed.
struct ServingCosts {
  double load_seconds;
  double first_call_seconds;
  /// What loading and calling the model adds to the process's memory.
  int64_t memory_bytes;
  /// Of the time of a call: what is not spent in the plugin's clusters.
  double tensorflow_share;
  double call_seconds;
  std::optional<std::vector<OpTime>> tensorflow_ops;
};

/// Loads the model afresh. Nothing if it does not run.
std::optional<ServingCosts> measure_serving(TensorFlow& tensorflow, Callable model, const Example& example);

}  // namespace tfgraft
