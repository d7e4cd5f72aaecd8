// The process's metrics, under TensorFlow Serving's names.
#pragma once

#include <mutex>

#include "runtime/server/core/model.h"
#include "runtime/server/core/refusal.h"

namespace tfgraft::server {

/// A counter or a histogram, with a series for each set of values of its labels.
class Metric {
 public:
  /// The upper bounds are `first`, `first * growth` and so on. A counter has none.
  struct Buckets {
    double first = 0;
    double growth = 0;
    int count = 0;
  };

  Metric(std::string_view name, std::vector<std::string> labels, Buckets buckets);

  /// A series is kept for good, so no label may have a value that a client can choose freely.
  void record(const std::vector<std::string>& labels, double value = 1);
  void record_microseconds_since(Clock::time_point start, const std::vector<std::string>& labels);
  /// In Prometheus's text format.
  std::string text() const;

 private:
  struct Series {
    std::vector<int64_t> counts;
    double sum = 0;
  };

  std::string name_;
  std::vector<std::string> labels_;
  std::vector<double> bounds_;
  mutable std::mutex mutex_;
  std::map<std::vector<std::string>, Series> series_;
};

struct Metrics {
  static constexpr Metric::Buckets kMicroseconds{10, 1.8, 33};

  Metric requests{"request_count", {"model_name", "status"}, {}};
  Metric request_latency{"request_latency", {"model_name", "API", "entrypoint"}, kMicroseconds};
  Metric runtime_latency{"runtime_latency", {"model_name", "API", "runtime"}, kMicroseconds};
  Metric warm_up_latency{"model_warmup_latency", {"model_path", "status"}, kMicroseconds};
  Metric examples{"request_example_counts", {"model"}, {1, 2, 15}};
  Metric queuing_latency{"batching_session:queuing_latency", {}, kMicroseconds};
  Metric batches{"batching_session:wrapped_run_count", {}, {}};

  std::string text() const;
};

Metrics& metrics();

/// Counts one request, and times it if it succeeds.
struct RequestRecord {
  /// "REST" or "GRPC".
  const char* entry_point;
  const char* api = "";
  /// Stays empty unless the request names a model that is configured.
  std::string model;
  Clock::time_point start = Clock::now();

  void finish(Code code) const;
};

}  // namespace tfgraft::server
