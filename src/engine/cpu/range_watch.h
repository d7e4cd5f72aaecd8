// Notices a request that lies outside the range for which int8 was calibrated.
#pragma once

#include <algorithm>
#include <atomic>
#include <span>

#include "kernels/integers.h"
#include "program/steps.h"

namespace tfgraft::native {

/// The extremes of one tensor in one call, in steps of its quantisation from zero. Any thread may widen it.
class SeenRange {
 public:
  void widen(float low, float high) {
    for (float old = low_.load(); low < old && !low_.compare_exchange_weak(old, low);) continue;
    for (float old = high_.load(); high > old && !high_.compare_exchange_weak(old, high);) continue;
  }

  /// How far the tensor reaches past either end of the range, as a share of that end.
  float overshoot(TrustedRange range) const {
    const auto share_past = [](float seen, int64_t end) {
      return seen > static_cast<float>(end) ? (seen / static_cast<float>(end)) - 1 : 0;
    };
    return std::max(share_past(-low_, -range.lowest), share_past(high_, range.highest));
  }

  /// Zeros are held exactly, so a tensor of nothing else is never too faint.
  bool is_too_faint(TrustedRange range) const {
    const float peak = std::max(-low_.load(), high_.load());
    return peak > 0 && peak < static_cast<float>(range.least_peak);
  }

 private:
  std::atomic<float> low_ = 0;
  std::atomic<float> high_ = 0;
};

/// A request that is larger than the samples passes the ranges of many tensors at once. An ordinary one often has a
/// spike in one or two tensors of a deep network, which hardly moves the answer. So the tensors share one allowance:
/// among 60, one may pass its range by 77%, or all by 10%. A lone tensor gets none.
inline bool is_trusted(std::span<const SeenRange> seen, std::span<const TrustedRange> ranges) {
  constexpr float kSquaredShareOfEach = 0.01F;
  float squares = 0;
  for (size_t i = 0; i < seen.size(); ++i) {
    if (seen[i].is_too_faint(ranges[i])) return false;
    squares += seen[i].overshoot(ranges[i]) * seen[i].overshoot(ranges[i]);
  }
  return squares <= std::clamp(kSquaredShareOfEach * static_cast<float>(std::ssize(seen) - 1), 0.0F, 1.0F);
}

/// What a step needs to report the numbers that it has rounded to bytes.
class RangeWatch {
 public:
  /// `slot` is among the plan's trusted ranges. What `clamp` cuts off is meant to be lost.
  RangeWatch(size_t slot, Quantization quantization, Clamp clamp)
      : slot_(slot),
        zero_(static_cast<float>(quantization.zero_point)),
        clamp_{clamp.low / quantization.scale, clamp.high / quantization.scale} {}

  void report(SeenRange* ranges, const Extremes& seen) const {
    ranges[slot_].widen(std::max(std::ranges::min(seen.lows) - zero_, clamp_.low),
                        std::min(std::ranges::max(seen.highs) - zero_, clamp_.high));
  }
  void report_nan(SeenRange* ranges) const { ranges[slot_].widen(-INFINITY, INFINITY); }

 private:
  size_t slot_;
  float zero_;
  Clamp clamp_;
};

}  // namespace tfgraft::native
