#include "tfgraft/check/comparison.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace tfgraft {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor as_real(const Tensor& tensor) {
  if (tensor.dtype() != DType::C64 && tensor.dtype() != DType::C128) return tensor;
  return Tensor::from_bytes(tensor.dtype() == DType::C64 ? DType::F32 : DType::F64, {2 * tensor.size()},
                            std::string(tensor.bytes()));
}

/// Of the finite elements whose expected value is below a limit.
struct Differences {
  double peak = 0;
  double worst = 0;
  double squares = 0;
  double squared_errors = 0;
  /// Of all elements.
  bool match_where_not_finite = true;

  Differences(const std::vector<double>& got, const std::vector<double>& want, double limit) {
    for (size_t i = 0; i < want.size(); ++i) {
      if (!std::isfinite(got[i]) || !std::isfinite(want[i])) {
        match_where_not_finite &= got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]));
      } else if (std::abs(want[i]) < limit) {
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

/// Masked logits hold a huge number, such as -1e9, beside which no error in the others would show. So where a few
/// elements stand far above all the rest, the rest are also measured by themselves.
double error_of_floats(Metric metric, const Tensor& actual, const Tensor& expected, double smallest_peak) {
  // The bounds on L2 errors are far wider, so smaller masks hide them.
  const double smallest_sentinel = metric == Metric::Max ? 4096 : 256;
  const double gap = metric == Metric::Max ? 1000 : 64;
  constexpr double kSpreadOfSentinels = 16;
  const std::vector<double> got = as_real(actual).doubles();
  const std::vector<double> want = as_real(expected).doubles();
  const Differences all(got, want, kInfinity);
  if (!all.match_where_not_finite) return kInfinity;
  if (all.worst == 0) return 0;
  const double error = all.relative(metric, smallest_peak);
  if (all.peak < smallest_sentinel) return error;
  const Differences rest(got, want, all.peak / kSpreadOfSentinels);
  return std::max(rest.peak, 1.0) * gap <= all.peak ? std::max(error, rest.relative(metric, 1)) : error;
}

bool are_alike(const Tensor& a, const Tensor& b) { return a.dtype() == b.dtype() && a.dims() == b.dims(); }

double share_that_differs(const Tensor& actual, const Tensor& expected) {
  if (!expected.is_plain() && expected.dtype() != DType::String) return kInfinity;
  const auto element = [width = byte_width(expected.dtype())](const Tensor& tensor, int64_t i) {
    return width == 0 ? tensor.string_at(i) : tensor.bytes().substr(i * width, width);
  };
  double differing = 0;
  for (int64_t i = 0; i < expected.size(); ++i) differing += element(actual, i) == element(expected, i) ? 0 : 1;
  return differing / static_cast<double>(expected.size());
}

}  // namespace

double relative_error(const Tensor& actual, const Tensor& expected, double smallest_peak) {
  if (actual == expected) return 0;
  if (!are_alike(actual, expected) || !is_float(as_real(expected).dtype())) return kInfinity;
  return error_of_floats(Metric::Max, actual, expected, smallest_peak);
}

double l2_error(const Tensor& actual, const Tensor& expected, double smallest_peak) {
  if (actual == expected) return 0;
  if (!are_alike(actual, expected)) return kInfinity;
  if (!is_float(as_real(expected).dtype())) return share_that_differs(actual, expected);
  return error_of_floats(Metric::L2, actual, expected, smallest_peak);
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
    // Of equals, any is right.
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

Assessment assess(double error, Tolerance tolerance, const std::function<double()>& movement) {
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
