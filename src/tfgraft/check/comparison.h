#pragma once

#include <array>
#include <functional>
#include <optional>
#include <set>

#include "tfgraft/ir/tensor.h"

namespace tfgraft {

/// For floats, max|actual - expected| / max|expected|, where NaNs and infinities must match. For other types, 0 or
/// infinity. Infinity if the shapes differ. The divisor is at least `smallest_peak`. Huge elements that stand apart,
/// as those of a mask do, are no measure for the others, nor are huge rows or time steps.
double relative_error(const Tensor& actual, const Tensor& expected, double smallest_peak = 0);
/// As `relative_error`, but |actual - expected| / |expected| in the L2 norm. For other types than floats, the share of
/// elements that differ. Columns of a far smaller scale than the largest are also measured by themselves.
double l2_error(const Tensor& actual, const Tensor& expected, double smallest_peak = 0);

struct Top1Agreement {
  int64_t rows = 0;
  int64_t agreeing = 0;
};
/// On where the largest number of the last axis is. No rows unless both are floats of one shape, with rows of
/// several numbers.
Top1Agreement top1_agreement(const Tensor& actual, const Tensor& expected);

enum class Metric : uint8_t { Max, L2, Top1 };
/// The name of each Metric in flags and reports.
constexpr std::array<std::string_view, 3> kMetricNames{"max", "l2", "top1"};
/// For top-1, the share of rows that disagree, or the L2 error of an output that has no such rows.
double error_by(Metric metric, const Tensor& actual, const Tensor& expected, double smallest_peak = 0);

/// The largest finite magnitude; 0 for other types than floats.
double peak_of(const Tensor& tensor);

/// Moves each float32 element to a neighbouring value, up or down. Zeros and other types stay.
Tensor nudged_by_one_ulp(const Tensor& tensor);

constexpr double kDefaultMaxError = 1e-3;
/// No bound is widened past this. An output that needs more is too sensitive to be checked.
constexpr double kWidestBound = 0.05;

/// The most that the rounding of 16-bit layers of this type is taken to explain.
constexpr double widest_bound_for(DType layers) { return layers == DType::BF16 ? 0.2 : kWidestBound; }
/// The relative step between neighbouring values of a 16-bit float type; 0 for other types.
constexpr double rounding_step_of(DType type) {
  if (type == DType::BF16) return 0x1p-7;
  return type == DType::F16 ? 0x1p-10 : 0;
}

struct Tolerance {
  double max_error = kDefaultMaxError;
  /// Allows more in an output that a one-ulp change of the inputs or the weights moves further.
  bool may_widen = true;
  Metric metric = Metric::Max;
  /// Lets a result differ from an original with 16-bit layers as far as those layers' own rounding explains.
  bool allows_original_rounding = false;

  /// A function of the user's measures the samples, in place of `metric`.
  bool has_own_metric = false;
  /// `max_error` is then in the units of that function, and this bounds what it does not measure.
  double max_built_in_error = kDefaultMaxError;
  /// Samples of these signatures have checked the very same layers before, so their error is now only reported.
  std::set<std::string> checked_earlier;

  std::string_view metric_name() const { return has_own_metric ? "own" : kMetricNames.at(static_cast<size_t>(metric)); }
};

constexpr std::string_view kByOwnMetric = "by your metric";

/// An error that is not that of the elements in their places.
struct Measurement {
  double error;
  /// Follows "is judged": "as sets of ids".
  std::string_view how;
};
/// For each output tensor of one run. Nothing for one that is to be compared element by element.
using Measurements = std::vector<std::optional<Measurement>>;

/// The judgement of one error in one output.
struct Assessment {
  /// From the best to the worst.
  enum class Grade : uint8_t { Within, WithinWidened, TooSensitive, Beyond };

  Grade grade;
  double error;
  double bound;
};

/// `movement` says how far a one-ulp change moves the same output. It is called only if that matters.
Assessment assess(double error, const Tolerance& tolerance, const std::function<double()>& movement);

}  // namespace tfgraft
