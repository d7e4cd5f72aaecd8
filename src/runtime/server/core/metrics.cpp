#include "runtime/server/core/metrics.h"

#include <algorithm>
#include <cmath>

#include "runtime/server/core/text.h"

namespace tfgraft::server {
namespace {

/// `name="value",`
std::string label_text(const std::string& name, std::string_view value) {
  std::string text = name + "=\"";
  for (const char each : printable(value)) {
    if (each == '\\' || each == '"') text += '\\';
    text += each;
  }
  return text + "\",";
}

}  // namespace

Metric::Metric(std::string_view name, std::vector<std::string> labels, Buckets buckets)
    : name_(fmt::format(":tensorflow:serving:{}", name)), labels_(std::move(labels)) {
  for (int i = 0; i < buckets.count; ++i) bounds_.push_back(buckets.first * std::pow(buckets.growth, i));
}

void Metric::record(const std::vector<std::string>& labels, double value) {
  const auto bucket = std::ranges::lower_bound(bounds_, value) - bounds_.begin();
  const std::scoped_lock lock(mutex_);
  Series& series = series_[labels];
  series.counts.resize(bounds_.size() + 1);
  ++series.counts[bucket];
  series.sum += value;
}

void Metric::record_microseconds_since(Clock::time_point start, const std::vector<std::string>& labels) {
  record(labels, std::chrono::duration<double, std::micro>(Clock::now() - start).count());
}

std::string Metric::text() const {
  std::string text = fmt::format("# TYPE {} {}\n", name_, bounds_.empty() ? "counter" : "histogram");
  const std::scoped_lock lock(mutex_);
  for (const auto& [values, series] : series_) {
    std::string labels;
    for (size_t i = 0; i < values.size(); ++i) labels += label_text(labels_[i], values[i]);
    const std::string_view last_labels = std::string_view(labels).substr(0, labels.rfind(','));
    if (bounds_.empty()) {
      text += fmt::format("{}{{{}}} {}\n", name_, last_labels, series.counts.front());
      continue;
    }
    int64_t total = 0;
    for (size_t i = 0; i < series.counts.size(); ++i) {
      total += series.counts[i];
      const std::string bound = i < bounds_.size() ? fmt::format("{:g}", bounds_[i]) : "+Inf";
      text += fmt::format("{}_bucket{{{}le=\"{}\"}} {}\n", name_, labels, bound, total);
    }
    text += fmt::format("{0}_sum{{{1}}} {2}\n{0}_count{{{1}}} {3}\n", name_, last_labels, series.sum, total);
  }
  return text;
}

std::string Metrics::text() const {
  return requests.text() + request_latency.text() + runtime_latency.text() + warm_up_latency.text() + examples.text() +
         queuing_latency.text() + batches.text();
}

Metrics& metrics() {
  static Metrics all;
  return all;
}

void RequestRecord::finish(Code code) const {
  metrics().requests.record({model, info_of(code).name});
  if (code == Code::Ok) metrics().request_latency.record_microseconds_since(start, {model, api, entry_point});
}

}  // namespace tfgraft::server
