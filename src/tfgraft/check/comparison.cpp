#include "tfgraft/check/comparison.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "tfgraft/check/choices/elements.h"

namespace tfgraft {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor as_real(const Tensor& tensor) {
  if (tensor.dtype() != DType::C64 && tensor.dtype() != DType::C128) return tensor;
  return Tensor::from_bytes(tensor.dtype() == DType::C64 ? DType::F32 : DType::F64, {2 * tensor.size()},
                            std::string(tensor.bytes()));
}

/// Of the finite elements that are chosen, by their position.
struct Differences {
  double peak = 0;
  double worst = 0;
  double squares = 0;
  double squared_errors = 0;
  /// Covers all elements, chosen or not.
  bool match_where_not_finite = true;

  Differences(const std::vector<double>& got, const std::vector<double>& want, const auto& is_chosen) {
    for (size_t i = 0; i < want.size(); ++i) {
      if (!std::isfinite(got[i]) || !std::isfinite(want[i])) {
        match_where_not_finite &= got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]));
      } else if (is_chosen(i)) {
        peak = std::max(peak, std::abs(want[i]));
        worst = std::max(worst, std::abs(got[i] - want[i]));
        squares += want[i] * want[i];
        squared_errors += (got[i] - want[i]) * (got[i] - want[i]);
      }
    }
  }

  double relative(Metric metric, double smallest_divisor) const {
    if (metric == Metric::Max) return worst / std::max(peak, smallest_divisor);
    return std::sqrt(squared_errors) / std::max(std::sqrt(squares), smallest_divisor);
  }
};

/// The slices of a tensor along one axis, such as its columns or its time steps.
struct Slices {
  Slices(const Ints& dims, size_t axis)
      : count(dims[axis]),
        inner(checked_product(Ints(dims.begin() + static_cast<int64_t>(axis) + 1, dims.end())).value()) {}

  size_t holding(size_t element) const { return element / inner % count; }

  size_t count;
  size_t inner;
};

/// Measures the floats of one tensor against the right ones. An error is relative to the size of the whole, so large
/// elements would hide any error in small ones. Each way in which that happens has a measure of its own.
class FloatComparison {
 public:
  FloatComparison(Metric metric, const Tensor& actual, const Tensor& expected, double smallest_peak)
      : metric_(metric),
        dims_(as_real(expected).dims()),
        got_(as_real(actual).doubles()),
        want_(as_real(expected).doubles()),
        smallest_peak_(smallest_peak),
        all_(got_, want_, [](size_t) { return true; }) {}

  double error() const {
    if (!all_.match_where_not_finite) return kInfinity;
    if (all_.worst == 0) return 0;
    double error = std::max(all_.relative(metric_, smallest_peak_), error_beside_mask());
    for (size_t axis = 0; axis < dims_.size(); ++axis) {
      const bool may_hold_columns = axis > 0 && (axis == 1 || axis + 1 == dims_.size());
      if (metric_ == Metric::Max) error = std::max(error, error_beside_huge_slices({dims_, axis}));
      if (metric_ == Metric::L2 && may_hold_columns) error = std::max(error, error_of_small_columns({dims_, axis}));
    }
    return error;
  }

 private:
  /// The bounds on L2 errors are far wider, so smaller masks hide them.
  bool has_huge_elements() const { return all_.peak >= (metric_ == Metric::Max ? 4096 : 256); }
  double gap_below_huge() const { return metric_ == Metric::Max ? 1000 : 64; }

  /// Masked logits hold a number such as -1e9, which stands far above all the rest.
  double error_beside_mask() const {
    constexpr double kSpreadOfMask = 16;
    if (!has_huge_elements()) return 0;
    const Differences rest(got_, want_, [&](size_t i) { return std::abs(want_[i]) < all_.peak / kSpreadOfMask; });
    return std::max(rest.peak, 1.0) * gap_below_huge() <= all_.peak ? rest.relative(metric_, 1) : 0;
  }

  /// A sentinel in the input makes some rows or time steps huge, and must leave the others alone.
  double error_beside_huge_slices(Slices slices) const {
    // One slice in many may be small by chance, as the difference of huge numbers.
    constexpr size_t kShareThatIsNoChance = 4;
    if (!has_huge_elements()) return 0;
    std::vector<double> peaks(slices.count);
    for (size_t i = 0; i < want_.size(); ++i)
      peaks[slices.holding(i)] = std::max(peaks[slices.holding(i)], std::abs(want_[i]));
    const auto is_small = [&](double peak) { return peak > 0 && peak * gap_below_huge() <= all_.peak; };
    if (std::ranges::count_if(peaks, is_small) * kShareThatIsNoChance < slices.count) return 0;
    return Differences(got_, want_, [&](size_t i) { return is_small(peaks[slices.holding(i)]); }).relative(metric_, 1);
  }

  /// The root mean square of each slice's elements that are not zero.
  std::vector<double> scales_of(Slices slices) const {
    std::vector<double> scales(slices.count);
    std::vector<double> counts(slices.count);
    for (size_t i = 0; i < want_.size(); ++i) {
      if (want_[i] == 0 || !std::isfinite(want_[i])) continue;
      scales[slices.holding(i)] += want_[i] * want_[i];
      ++counts[slices.holding(i)];
    }
    for (size_t i = 0; i < slices.count; ++i) scales[i] = std::sqrt(scales[i] / std::max(counts[i], 1.0));
    return scales;
  }

  /// Whether all rows are nearly the same, as when the inputs are too small to matter beside the biases.
  bool are_rows_alike(Slices columns) const {
    constexpr double kLeastVariation = 1.0 / 32;
    std::vector<double> sums(columns.count);
    for (size_t i = 0; i < want_.size(); ++i) sums[columns.holding(i)] += std::isfinite(want_[i]) ? want_[i] : 0;
    const double rows = static_cast<double>(want_.size()) / static_cast<double>(columns.count);
    const double squares_of_means = std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0) / rows;
    return all_.squares - squares_of_means < kLeastVariation * kLeastVariation * all_.squares;
  }

  /// A detector gives boxes in pixels beside scores below 1. For columns with the scales 600, 500, 2, 1 and 0.001, the
  /// last three are measured by themselves, and then the last one.
  double error_of_small_columns(Slices columns) const {
    // A column may be small by chance in a few rows, and a few columns among many may be so in all.
    constexpr size_t kFewestTellingRows = 4;
    constexpr size_t kShareThatIsNoChance = 32;
    const size_t rows = want_.size() / columns.count;
    if (rows < 2) return 0;
    const double gap = rows < kFewestTellingRows || are_rows_alike(columns) ? 1000 : 32;
    const std::vector<double> scales = scales_of(columns);
    std::multiset<double> left(scales.begin(), scales.end());
    left.erase(0);
    double error = 0;
    const auto is_left = [&](size_t i) { return scales[columns.holding(i)] <= *left.rbegin(); };
    while (!left.empty() && !are_probabilities(is_left)) {
      left.erase(left.lower_bound(*left.rbegin() / gap), left.end());
      if (left.size() * kShareThatIsNoChance < columns.count) break;
      error = std::max(error, error_of_worst_part(is_left));
    }
    return error;
  }

  /// A few large scores decide the norm of all, so the error differs much from batch to batch. The worst of some parts
  /// of this batch is a safer guess at the next one's.
  double error_of_worst_part(const auto& is_chosen) const {
    constexpr int64_t kMostParts = 4;
    constexpr int64_t kFewestRowsInPart = 4;
    const size_t parts = std::clamp<int64_t>(dims_.front() / kFewestRowsInPart, 1, kMostParts);
    double error = 0;
    for (size_t part = 0; part < parts; ++part) {
      const Differences own(got_, want_, [&](size_t i) { return i * parts / want_.size() == part && is_chosen(i); });
      if (own.peak > 0) error = std::max(error, own.relative(metric_, smallest_peak_));
    }
    return error;
  }

  /// Probabilities share one scale, however rare a class is.
  bool are_probabilities(const auto& is_chosen) const {
    for (size_t i = 0; i < want_.size(); ++i) {
      if ((want_[i] < 0 || want_[i] > 1) && is_chosen(i)) return false;
    }
    return true;
  }

  Metric metric_;
  Ints dims_;
  std::vector<double> got_;
  std::vector<double> want_;
  double smallest_peak_;
  Differences all_;
};

double share_that_differs(const Tensor& actual, const Tensor& expected) {
  if (!has_elements(expected)) return kInfinity;
  double differing = 0;
  for (int64_t i = 0; i < expected.size(); ++i) differing += element_of(actual, i) == element_of(expected, i) ? 0 : 1;
  return differing / static_cast<double>(expected.size());
}

}  // namespace

double relative_error(const Tensor& actual, const Tensor& expected, double smallest_peak) {
  if (actual == expected) return 0;
  if (!are_alike(actual, expected) || !is_float(as_real(expected).dtype())) return kInfinity;
  return FloatComparison(Metric::Max, actual, expected, smallest_peak).error();
}

double l2_error(const Tensor& actual, const Tensor& expected, double smallest_peak) {
  if (actual == expected) return 0;
  if (!are_alike(actual, expected)) return kInfinity;
  if (!is_float(as_real(expected).dtype())) return share_that_differs(actual, expected);
  return FloatComparison(Metric::L2, actual, expected, smallest_peak).error();
}

Top1Agreement top1_agreement(const Tensor& actual, const Tensor& expected) {
  if (!are_alike(actual, expected) || !is_float(expected.dtype()) || expected.rank() < 2 || expected.dims().back() < 2)
    return {};
  const int64_t classes = expected.dims().back();
  const std::vector<double> got = actual.doubles();
  const std::vector<double> want = expected.doubles();
  Top1Agreement agreement{.rows = expected.size() / classes};
  for (int64_t first = 0; first < expected.size(); first += classes) {
    const std::span own(got.data() + first, classes);
    const std::span right(want.data() + first, classes);
    // Where several classes tie for the top, any of them is right.
    if (right[std::ranges::max_element(own) - own.begin()] == std::ranges::max(right)) ++agreement.agreeing;
  }
  return agreement;
}

double error_by(Metric metric, const Tensor& actual, const Tensor& expected, double smallest_peak) {
  if (metric == Metric::Max) return relative_error(actual, expected, smallest_peak);
  const double l2 = l2_error(actual, expected, smallest_peak);
  if (metric == Metric::L2 || l2 == 0 || std::isinf(l2)) return l2;
  const auto [rows, agreeing] = top1_agreement(actual, expected);
  return rows == 0 ? l2 : static_cast<double>(rows - agreeing) / static_cast<double>(rows);
}

double peak_of(const Tensor& tensor) {
  double peak = 0;
  if (!is_float(tensor.dtype())) return peak;
  for (const double number : tensor.doubles()) {
    if (std::isfinite(number)) peak = std::max(peak, std::abs(number));
  }
  return peak;
}

Assessment assess(double error, const Tolerance& tolerance, const std::function<double()>& movement) {
  using Grade = Assessment::Grade;
  // A backend rounds differently at every op, and not only at the inputs.
  constexpr double kMovementsAllowed = 8;
  if (error <= tolerance.max_error) return {Grade::Within, error, tolerance.max_error};
  const double explained = tolerance.may_widen ? kMovementsAllowed * movement() : 0;
  const double bound = std::max(tolerance.max_error, std::min(explained, kWidestBound));
  if (error <= bound) return {Grade::WithinWidened, error, bound};
  return {error <= explained ? Grade::TooSensitive : Grade::Beyond, error, bound};
}

Tensor nudged_by_one_ulp(const Tensor& tensor) {
  // A scalar is usually a setting, such as a keep probability of exactly 1.
  if (tensor.dtype() != DType::F32 || tensor.size() == 1) return tensor;
  std::minstd_rand random(static_cast<uint32_t>(tensor.size()));
  return Tensor::build<float>(tensor.dims(), [&](std::span<float> out) {
    std::ranges::transform(tensor.as<float>(), out.begin(), [&](float x) {
      return std::isnormal(x) ? std::nextafter(x, (random() & 256U) == 0 ? 0 : 2 * x) : x;
    });
  });
}

}  // namespace tfgraft
