// The k highest scores of each row, with TensorFlow's ties and orders.
#pragma once

#include <functional>

#include "engine/cpu/selection/top_k_collector.h"
#include "engine/system/pool.h"

namespace tfgraft::native {

/// Where the order of scores does not settle the answer (a NaN, or `sorted=False`), TensorFlow gives whatever its
/// algorithm leaves. So this takes the same steps: a sort for a whole row, and else a heap with the worst on top.
/// `before(a, b)` says whether the score at a is the higher.
Sizes top_k_in_heap_order(int64_t length, int64_t k, bool sorted, const std::function<bool(int64_t, int64_t)>& before,
                          const std::function<bool(int64_t, int64_t)>& equal);

/// The columns of the best k scores of each row.
template <class Score>
Sizes top_k_columns(std::span<const Score> scores, int64_t length, int64_t k, bool sorted, Workers threads) {
  const int64_t rows = std::ssize(scores) / length;
  Sizes columns(rows * k);
  const auto write_row = [&](int64_t row, TopKCollector<Score>& collector) {
    auto out = columns.begin() + (row * k);
    if (k == 1 || (!collector.has_nan() && (sorted || k == length))) {
      for (const auto& entry : collector.best()) *out++ = entry.index;
      return;
    }
    const Score* own = &scores[row * length];
    const auto before = [own](int64_t a, int64_t b) { return own[a] > own[b]; };
    const auto equal = [own](int64_t a, int64_t b) { return own[a] == own[b]; };
    std::ranges::copy(top_k_in_heap_order(length, k, sorted, before, equal), out);
  };

  // Each part of a row finds k candidates of its own, so only a long row repays being shared among threads.
  const int64_t shortest_part = std::max<int64_t>(16384, 64 * k);
  const int64_t parts = std::min(threads.count / rows, length / shortest_part);
  if (parts < 2) {
    parallel_ranges(threads, rows, (length * sizeof(Score)) + (256 * k), [&](int64_t begin, int64_t end) {
      TopKCollector<Score> collector(k);
      for (int64_t row = begin; row < end; ++row) {
        collector.clear();
        collector.add(scores.subspan(row * length, length), 0);
        write_row(row, collector);
      }
    });
    return columns;
  }
  std::vector<TopKCollector<Score>> collectors(rows * parts, TopKCollector<Score>(k));
  parallel_for(threads, rows * parts, [&](int64_t task) {
    const int64_t begin = length * (task % parts) / parts;
    const int64_t end = length * ((task % parts) + 1) / parts;
    // On the stack it shares no cache line with another thread's.
    TopKCollector<Score> collector(k);
    collector.add(scores.subspan((task / parts * length) + begin, end - begin), begin);
    collectors[task] = std::move(collector);
  });
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t part = 1; part < parts; ++part) collectors[row * parts].merge(collectors[(row * parts) + part]);
    write_row(row, collectors[row * parts]);
  }
  return columns;
}

}  // namespace tfgraft::native
