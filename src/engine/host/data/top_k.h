// Finding the k highest scores of a row while its parts go by.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace tfgraft::native {

/// Keeps a list of candidates. Whenever the list is twice as long as it need be, it is cut to the best k, and the worst
/// of those becomes the bar that later scores must pass. So of n scores in random order only about k * log(n / k) are
/// ever stored, and the rest cost one vectorised comparison.
///
/// Of equal scores the one with the lower index is the better, as in TensorFlow. Parts may come in any order.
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
  explicit TopKCollector(int64_t k) : k_(k), capacity_(std::max<int64_t>(2 * k, kBlock)) {}

  /// Starts another row, and keeps the memory.
  void clear() {
    entries_.clear();
    bar_.reset();
    has_nan_ = false;
  }

  /// Takes the scores at `first_index` and after.
  void add(std::span<const Score> scores, int64_t first_index) {
    const int64_t count = std::ssize(scores);
    for (int64_t begin = 0; begin < count; begin += kBlock) {
      const int64_t end = std::min(begin + kBlock, count);
      const bool loses_ties = bar_ && bar_->index < first_index + begin;
      if (loses_ties && end - begin == kBlock && none_above(&scores[begin], bar_->score)) continue;
      for (int64_t i = begin; i < end; ++i) {
        if (!bar_ || !(scores[i] < bar_->score)) offer({scores[i], first_index + i});
      }
    }
  }

  /// Takes what another collector found in other parts of the same row.
  void merge(const TopKCollector& other) {
    has_nan_ |= other.has_nan_;
    for (const Entry& entry : other.entries_) offer(entry);
  }

  /// NaNs are left out, since they have no order. TensorFlow's answer for such a row depends on all of its scores.
  bool has_nan() const { return has_nan_; }

  /// The best first. There are k, if so many were added.
  std::span<const Entry> best() {
    if (std::ssize(entries_) > k_) cut();
    std::sort(entries_.begin(), entries_.end(), kIsBetter);
    return entries_;
  }

 private:
  static constexpr int64_t kBlock = 16;
  static constexpr auto kIsBetter = [](const Entry& a, const Entry& b) { return a.is_better_than(b); };

  /// A NaN counts as above.
  static bool none_above(const Score* block, Score bar) {
    int below = 0;
#pragma GCC unroll 4
    for (int64_t i = 0; i < kBlock; ++i) below += block[i] <= bar ? 1 : 0;
    return below == kBlock;
  }

  void offer(const Entry& entry) {
    if (std::isnan(entry.score)) {
      has_nan_ = true;
    } else if (!bar_ || entry.is_better_than(*bar_)) {
      entries_.push_back(entry);
      if (std::ssize(entries_) == capacity_) cut();
    }
  }

  void cut() {
    std::nth_element(entries_.begin(), entries_.begin() + (k_ - 1), entries_.end(), kIsBetter);
    entries_.resize(k_);
    bar_ = entries_.back();
  }

  int64_t k_;
  int64_t capacity_;
  std::vector<Entry> entries_;
  std::optional<Entry> bar_;
  bool has_nan_ = false;
};

}  // namespace tfgraft::native
