#include "tfgraft/tuning/serving_costs.h"

#include <algorithm>
#include <numeric>

namespace tfgraft {

std::optional<ServingCosts> measure_serving(TensorFlow& tensorflow, Callable model, const Example& example) {
  constexpr Seconds kDuration{0.1};
  model.file.optimized = true;
  const Signature& signature = signature_named(model.signatures, example.signature);
  NamedTensors feeds = feeds_of(signature, example);
  feeds.insert(model.fixed_feeds.begin(), model.fixed_feeds.end());
  try {
    tensorflow.unload(model.file);
    const int64_t bytes_before = tensorflow.resident_bytes();
    const Timing timing = tensorflow.time(model.file, feeds, fetches_of(signature), kDuration);
    const double seconds = std::reduce(timing.latencies.begin(), timing.latencies.end());
    // Clusters that run side by side may add up to more than the call.
    return ServingCosts{.load_seconds = timing.load_seconds,
                        .first_call_seconds = timing.first_call_seconds,
                        .memory_bytes = std::max<int64_t>(tensorflow.resident_bytes() - bytes_before, 0),
                        .tensorflow_share = std::max(1 - (timing.cluster_seconds / seconds), 0.0),
                        .call_seconds = seconds / static_cast<double>(timing.latencies.size()),
                        .tensorflow_ops = tensorflow.time_ops(model.file, feeds, fetches_of(signature), kDuration / 2)};
  } catch (const RunError&) {
    return std::nullopt;
  }
}

}  // namespace tfgraft
