#include "tfgraft/backends/native/quantize/statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace tfgraft::lowering {
namespace {

using Bin = Histogram::Bin;

double squared_error_within(const std::vector<Bin>& bins, double low, double high) {
  const double step = (high - low) / UINT8_MAX;
  double total = 0;
  for (const auto [middle, count] : bins) {
    const double clipped = middle - std::clamp(middle, low, high);
    total += count * (clipped == 0 ? step * step / 12 : clipped * clipped);
  }
  return total;
}

/// Each as a share of their mean. What was nearly silent on the samples may not be so on other inputs.
std::vector<double> relative_powers(std::vector<double> squares) {
  constexpr double kLeastShare = 1.0 / 64;
  const double mean = std::reduce(squares.begin(), squares.end()) / static_cast<double>(squares.size());
  for (double& square : squares) square = mean > 0 ? std::max(square / mean, kLeastShare) : 1;
  return squares;
}

}  // namespace

void ChannelStatistics::add(std::span<const float> rows) {
  for (; rows.size() >= sums_.size(); rows = rows.subspan(sums_.size())) {
    ++rows_;
    for (size_t i = 0; i < sums_.size(); ++i) {
      const double number = std::isfinite(rows[i]) ? rows[i] : 0;
      sums_[i] += number;
      squares_[i] += number * number;
    }
  }
}

std::vector<float> ChannelStatistics::means() const {
  std::vector<float> means;
  for (size_t i = 0; rows_ > 0 && i < sums_.size(); ++i) means.push_back(static_cast<float>(sums_[i] / rows_));
  return means;
}

std::vector<float> ChannelStatistics::magnitudes() const {
  std::vector<float> magnitudes;
  for (size_t i = 0; rows_ > 0 && i < squares_.size(); ++i)
    magnitudes.push_back(static_cast<float>(std::sqrt(squares_[i] / rows_)));
  return magnitudes;
}

void Histogram::add(std::span<const float> numbers) {
  for (const float number : numbers) ++counts_[std::bit_cast<uint32_t>(number) >> 16U];
}

std::vector<Bin> Histogram::bins() const {
  std::vector<Bin> bins;
  for (uint32_t i = 0; i < counts_.size(); ++i) {
    const auto middle = std::bit_cast<float>((i << 16U) | 0x8000U);
    if (counts_[i] > 0 && (std::isnormal(middle) || !std::isfinite(middle)))
      bins.push_back({middle, static_cast<double>(counts_[i])});
  }
  return bins;
}

native::TrustedRange Histogram::trusted_range(native::Quantization quantization) const {
  constexpr double kMostClippingError = 0.04;
  constexpr double kGrowthStep = 1.1;
  constexpr double kMostGrowth = 8;
  // With fewer steps than this from zero to its peak, a tensor's rounding error passes a few percent too.
  constexpr int64_t kFewestSteps = 16;
  const std::vector<Bin> all = bins();
  const double low = -quantization.zero_point;
  const double high = UINT8_MAX - quantization.zero_point;
  const auto is_clipped_little = [&](double growth) {
    double squares = 0;
    double clipped_squares = 0;
    for (const auto [middle, count] : all) {
      const double steps = growth * middle / quantization.scale;
      squares += count * steps * steps;
      clipped_squares += count * std::pow(steps - std::clamp(steps, low, high), 2);
    }
    return clipped_squares <= kMostClippingError * kMostClippingError * squares;
  };
  double growth = kGrowthStep;
  while (growth < kMostGrowth && is_clipped_little(growth * kGrowthStep)) growth *= kGrowthStep;
  // Even where no sample was negative, a number a few steps below zero is clipped harmlessly.
  constexpr double kLeastMargin = 4;
  double lowest = low - kLeastMargin;
  double highest = high + kLeastMargin;
  for (const Bin& bin : all) {
    lowest = std::min(lowest, growth * bin.middle / quantization.scale);
    highest = std::max(highest, growth * bin.middle / quantization.scale);
  }
  return {static_cast<int64_t>(std::floor(lowest)), static_cast<int64_t>(std::ceil(highest)), kFewestSteps};
}

std::optional<native::Quantization> Histogram::best_quantization() const {
  const std::vector<Bin> bins = this->bins();
  double lowest = 0;
  double highest = 0;
  for (const auto [middle, count] : bins) {
    if (!std::isfinite(middle)) return std::nullopt;
    lowest = std::min<double>(lowest, middle);
    highest = std::max<double>(highest, middle);
  }
  // Each end in turn is drawn in, a little at a time.
  const auto best_end = [](double farthest, const auto& error_at) {
    constexpr int kTries = 100;
    constexpr double kShrinking = 0.97;
    std::vector<double> ends;
    for (int i = 0; i < kTries; ++i) ends.push_back(farthest * std::pow(kShrinking, i));
    return std::ranges::min(ends, {}, error_at);
  };
  double low = lowest;
  double high = highest;
  for (int round = 0; round < 2; ++round) {
    high = best_end(highest, [&](double end) { return squared_error_within(bins, low, end); });
    low = best_end(lowest, [&](double end) { return squared_error_within(bins, end, high); });
  }
  const auto scale = static_cast<float>((high - low) / UINT8_MAX);
  if (!std::isnormal(scale)) return native::Quantization();
  return native::Quantization{scale, static_cast<int32_t>(std::lround(-low / scale))};
}

std::vector<float> smoothing_factors(const std::vector<double>& inputs, const std::vector<double>& weights) {
  std::vector<float> factors(inputs.size());
  std::ranges::transform(
      relative_powers(inputs), relative_powers(weights), factors.begin(),
      [](double input, double weight) { return static_cast<float>(std::pow(weight / input, 0.25)); });
  return factors;
}

}  // namespace tfgraft::lowering
