// What calibration learns of one tensor.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "program/steps.h"

namespace tfgraft::lowering {

/// For each position of a row. A number that is not finite counts as 0.
class ChannelStatistics {
 public:
  explicit ChannelStatistics(int64_t channels) : sums_(channels), squares_(channels) {}

  void add(std::span<const float> rows);
  /// These two are empty if there was no row. A magnitude is a root mean square.
  std::vector<float> means() const;
  std::vector<float> magnitudes() const;

 private:
  double rows_ = 0;
  std::vector<double> sums_;
  std::vector<double> squares_;
};

/// Counts numbers by their first 16 bits, so it needs to know no range in advance.
class Histogram {
 public:
  void add(std::span<const float> numbers);
  bool is_empty() const { return std::ranges::max(counts_) == 0; }
  /// With the least squared error, of rounding and clipping together. Nothing if a number was not finite.
  std::optional<native::Quantization> best_quantization() const;
  /// How far these numbers would reach if they all grew until clipping cost a few percent.
  native::TrustedRange trusted_range(native::Quantization quantization) const;

  struct Bin {
    double middle;
    double count;
  };

 private:
  /// Without zero, which is a step, and so is held exactly.
  std::vector<Bin> bins() const;

  std::vector<int64_t> counts_ = std::vector<int64_t>(size_t{1} << 16U);
};

/// Factors for a dense layer's inputs, by which its weights are divided. A few inputs of a transformer are far larger
/// than the rest, and would leave those few steps. This shares that unevenness equally between inputs and weights, as
/// SmoothQuant does. Both are sums of squares, for each position of the depth.
std::vector<float> smoothing_factors(const std::vector<double>& inputs, const std::vector<double>& weights);

}  // namespace tfgraft::lowering
