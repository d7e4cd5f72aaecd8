#pragma once

#include <cmath>
#include <filesystem>
#include <optional>

#include "tfgraft/check/comparison.h"
#include "tfgraft/check/own_metric.h"
#include "tfgraft/support/process.h"

namespace tfgraft {

/// The rounding that the user asked for in a result, which decides how the result is checked.
enum class ExpectedRounding : uint8_t {
  None,
  SixteenBits,
  /// As SixteenBits, but without `max_error` any error passes, and is only reported.
  SixteenBitsUnbounded,
  /// As SixteenBits, but judged in the L2 norm.
  Int16,
  Int8Weights,
  /// Half of the samples calibrate int8, and are left out of the check.
  Int8Arithmetic,
};

struct CheckOptions {
  bool enabled = false;
  /// --verify was given, and not merely implied.
  bool insists = false;
  std::vector<std::filesystem::path> samples;
  /// If absent, 1e-3, widened for an output that a one-ulp change moves further; for int8, 0.05.
  std::optional<double> max_error;
  /// If absent, the largest error; for integers, L2.
  std::optional<Metric> metric;
  /// What the plan that is followed was made with. It takes the place of the default, and is no request for a check.
  std::optional<double> planned_max_error;
  /// The signatures whose layers an earlier compile checked on samples.
  std::set<std::string> checked_earlier;
  /// If set, it measures the samples, and `metric` only what it leaves.
  OwnMetric own_metric;
  /// Ops to run once after loading each model, such as a GraphDef's initialiser.
  std::vector<std::string> setup;
  /// The limit on each run of TensorFlow.
  Seconds timeout{60};
  /// First looks for a rewrite that makes the answers differ. Such a rewrite is reported, and nothing is written.
  bool bisect = false;
  ExpectedRounding rounding = ExpectedRounding::None;
  /// The result must run in a Session, even if the original runs only as a Python object.
  bool needs_session = false;

  /// A check that was asked for fails if it cannot be made.
  bool was_asked_for() const { return insists || bisect || max_error || !samples.empty(); }
  /// If not, made-up inputs may stand in for samples that tell nothing.
  bool needs_telling_samples() const {
    return insists || max_error || own_metric || rounding != ExpectedRounding::None;
  }

  Tolerance tolerance() const {
    constexpr double kDefaultInt8Error = 0.05;
    const bool quantizes = rounding >= ExpectedRounding::Int8Weights;
    const bool reports_only = rounding == ExpectedRounding::SixteenBitsUnbounded;
    const double usual = planned_max_error.value_or(quantizes ? kDefaultInt8Error : kDefaultMaxError);
    const Metric used = metric.value_or(rounding >= ExpectedRounding::Int16 ? Metric::L2 : Metric::Max);
    const bool is_given = max_error || own_metric;
    return {max_error.value_or(reports_only ? INFINITY : usual),
            !is_given && !quantizes && used == Metric::Max,
            used,
            !is_given,
            static_cast<bool>(own_metric),
            usual,
            checked_earlier};
  }
};

}  // namespace tfgraft
