#include "tfgraft/execution/race.h"

#include <cmath>
#include <limits>
#include <thread>

namespace tfgraft {
namespace {

constexpr Seconds kTurn{0.04};
/// Lets the last model's threads stop spinning.
constexpr std::chrono::milliseconds kRest{5};
constexpr int kMostRounds = 7;
/// A race ends early once the ratio is off 1 by this much, divided by the rounds so far.
constexpr double kClearLead = 0.6;
/// A burst of noise can double the time of a short turn, so no lead is clear before this many rounds or this long.
constexpr size_t kFewestRounds = 5;
constexpr Seconds kShortestRace{1};

bool is_decided(const std::vector<double>& leads, Seconds timed) {
  if (leads.size() >= kMostRounds) return true;
  if (leads.size() < kFewestRounds && timed < kShortestRace) return false;
  return std::abs(quantile(leads, 0.5)) * static_cast<double>(leads.size()) >= kClearLead;
}

}  // namespace

Racer::Racer(TensorFlow& tensorflow, std::vector<Example> examples, int callers)
    : tensorflow_(tensorflow), examples_(std::move(examples)), callers_(callers) {}

std::optional<double> Racer::seconds_per_call(const Callable& model, const Example& example) {
  const Signature& signature = signature_named(model.signatures, example.signature);
  NamedTensors feeds = feeds_of(signature, example);
  feeds.insert(model.fixed_feeds.begin(), model.fixed_feeds.end());
  std::this_thread::sleep_for(kRest);
  try {
    const Timing timing = tensorflow_.time(model.file, feeds, fetches_of(signature), kTurn, callers_);
    return callers_ == 1 ? quantile(timing.latencies, 0.5) : 1 / timing.calls_per_second;
  } catch (const RunError& error) {
    failure_ = error.what();
    return std::nullopt;
  }
}

double Racer::speedup(const Callable& challenger, const Callable& incumbent) {
  double sum = 0;
  for (const Example& example : examples_) {
    std::vector<double> leads;
    for (Seconds timed{0}; !is_decided(leads, timed);) {
      const auto own = seconds_per_call(challenger, example);
      if (!own) return 0;
      const auto other = seconds_per_call(incumbent, example);
      if (!other) return std::numeric_limits<double>::infinity();
      leads.push_back(std::log(*other / *own));
      timed += std::max(kTurn, Seconds(*own)) + std::max(kTurn, Seconds(*other));
    }
    sum += quantile(leads, 0.5);
  }
  return std::exp(sum / static_cast<double>(examples_.size()));
}

}  // namespace tfgraft
