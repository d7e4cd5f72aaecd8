// Finding the k highest scores of a row while its parts go by.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "engine/plan/layout.h"
#include "kernels/kernels.h"

namespace tfgraft::native {

/// Keeps a list of candidates. Whenever the list is far longer than it need be, a score that k of them reach becomes
/// the bar. Those below it are dropped, and later scores must pass it.
///
/// The first floats get a bar beforehand. They are dealt into 2k groups, and the k-th highest of the groups' maxima is
/// a score that at least k reach. In random order only about 1.4k do, and the rest cost two vectorised passes.
///
/// Of equal scores the one with the lower index is the better, as in TensorFlow. Parts come in order.
template <class Score>
class TopKCollector {
 public:
  struct Entry {
    Score score;
    int64_t index;

    bool is_better_than(const Entry& other) const {
      return score > other.score || (score == other.score && index < other.index);
    }
  };

  /// `k` is at least 1.
  explicit TopKCollector(int64_t k) : k_(k), capacity_(std::max<int64_t>(3 * k, kMostRanked)) {}

  /// Starts another row, and keeps the memory.
  void clear() {
    entries_.clear();
    bar_.reset();
    has_nan_ = false;
  }

  /// Takes the scores at `first_index` and after.
  void add(std::span<const Score> scores, int64_t first_index) {
    if constexpr (std::is_same_v<Score, float>) {
      add_floats(scores, first_index);
    } else {
      for (const Score score : scores) offer({score, first_index++});
    }
  }

  /// Takes what another collector found in a later part of the same row.
  void merge(const TopKCollector& other) {
    has_nan_ |= other.has_nan_;
    for (const Entry& entry : other.entries_) offer(entry);
  }

  /// NaNs are left out, since they have no order. TensorFlow's answer for such a row depends on all of its scores.
  bool has_nan() const { return has_nan_; }

  /// The best first. There are k, if so many were added.
  std::span<const Entry> best() {
    if (std::ssize(entries_) > (2 * k_) + kMostLanes) thin_out();
    cut();
    return entries_;
  }

 private:
  /// Up to this many floats are ordered faster by `Kernels::rank_scores` than by comparisons that branch.
  static constexpr int64_t kMostRanked = 320;

  void add_floats(std::span<const float> scores, int64_t first_index) {
    constexpr int64_t kBlock = 2048;
    const float reached = bar_ ? -INFINITY : score_that_k_reach(scores);
    std::array<int32_t, kBlock> positions;
    for (int64_t begin = 0; begin < std::ssize(scores); begin += kBlock) {
      const float bar = bar_ ? std::max(reached, std::nextafter(*bar_, INFINITY)) : reached;
      const int64_t count = std::min(kBlock, std::ssize(scores) - begin);
      const int64_t found = kernels_->find_not_below(&scores[begin], count, bar, positions.data());
      for (const int32_t at : std::span(positions).first(found)) offer({scores[begin + at], first_index + begin + at});
    }
  }

  float score_that_k_reach(std::span<const float> scores) {
    const int64_t groups = divide_up(2 * k_, kMostLanes) * kMostLanes;
    if (std::ssize(scores) < 2 * groups) return -INFINITY;
    floats_.resize(groups);
    kernels_->along_columns(Operation::Max)(scores.data(), groups, std::ssize(scores) / groups, floats_.data(), groups);
    if (std::ranges::count_if(floats_, [](float peak) { return std::isnan(peak); }) > 0) return -INFINITY;
    if (groups > kMostRanked) {
      std::ranges::nth_element(floats_, floats_.begin() + (k_ - 1), std::greater<>());
      return floats_[k_ - 1];
    }
    std::array<int32_t, kMostRanked> ranks;
    kernels_->rank_scores(floats_.data(), groups, ranks.data());
    return floats_[std::ranges::find(ranks, k_ - 1) - ranks.begin()];
  }

  void offer(const Entry& entry) {
    if (std::isnan(entry.score)) {
      has_nan_ = true;
    } else if (!bar_ || entry.score > *bar_) {
      entries_.push_back(entry);
      if (std::ssize(entries_) < capacity_) return;
      thin_out();
      if (std::ssize(entries_) > (k_ + capacity_) / 2) cut();
    }
  }

  /// Far cheaper than `cut`, since it orders nothing. It tries a few candidates as the bar, each between the last that
  /// was too low and the last that was too high. Ties, or scores that come in order, may leave the list as long as it
  /// was.
  void thin_out() {
    if constexpr (std::is_same_v<Score, float>) {
      copy_scores();
      positions_.resize(floats_.size());
      const auto count_reaching = [&](float bar) {
        return kernels_->find_not_below(floats_.data(), std::ssize(floats_), bar, positions_.data());
      };
      float low = -INFINITY;
      float high = INFINITY;
      int tries_left = 12;
      for (const float bar : floats_) {
        if (bar <= low || bar >= high) continue;
        const int64_t reaching = count_reaching(bar);
        (reaching < k_ ? high : low) = bar;
        if (--tries_left == 0 || (reaching >= k_ && reaching <= k_ + (k_ / 4) + 4)) break;
      }
      const int64_t kept = count_reaching(low);
      if (kept == std::ssize(entries_)) return;
      for (int64_t i = 0; i < kept; ++i) entries_[i] = entries_[positions_[i]];
      entries_.resize(kept);
      bar_ = low;
    }
  }

  /// Leaves the best k in order. So among equal scores, the list is always in the order of the indices.
  void cut() {
    const int64_t kept = std::min(k_, std::ssize(entries_));
    if (std::is_same_v<Score, float> && std::ssize(entries_) <= kMostRanked) {
      sort_by_ranks();
    } else {
      const auto is_better = [](const Entry& a, const Entry& b) { return a.is_better_than(b); };
      std::nth_element(entries_.begin(), entries_.begin() + kept, entries_.end(), is_better);
      std::sort(entries_.begin(), entries_.begin() + kept, is_better);
    }
    entries_.resize(kept);
    if (kept == k_) bar_ = entries_.back().score;
  }

  void copy_scores() {
    floats_.resize(entries_.size());
    std::ranges::transform(entries_, floats_.begin(), [](const Entry& each) { return static_cast<float>(each.score); });
  }

  void sort_by_ranks() {
    copy_scores();
    std::array<int32_t, kMostRanked> ranks;
    kernels_->rank_scores(floats_.data(), std::ssize(floats_), ranks.data());
    unsorted_ = entries_;
    for (size_t i = 0; i < unsorted_.size(); ++i) entries_[ranks[i]] = unsorted_[i];
  }

  const Kernels* kernels_ = &best_kernels();
  int64_t k_;
  int64_t capacity_;
  std::vector<Entry> entries_;
  std::optional<Score> bar_;
  bool has_nan_ = false;
  /// These are kept only for their memory.
  std::vector<float> floats_;
  std::vector<int32_t> positions_;
  std::vector<Entry> unsorted_;
};

}  // namespace tfgraft::native
