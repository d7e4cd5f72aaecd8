#include "engine/cpu/selection/top_k.h"

#include <numeric>
#include <utility>

namespace tfgraft::native {

Sizes top_k_in_heap_order(int64_t length, int64_t k, bool sorted, const std::function<bool(int64_t, int64_t)>& before,
                          const std::function<bool(int64_t, int64_t)>& equal) {
  Sizes chosen(std::min(k + 1, length));
  std::iota(chosen.begin(), chosen.end(), 0);
  if (k == length) {
    std::sort(chosen.begin(), chosen.end(), std::cref(before));
    for (auto run = chosen.begin(); run != chosen.end();) {
      const auto end = std::find_if(run + 1, chosen.end(), [&](int64_t index) { return !equal(*run, index); });
      std::sort(std::exchange(run, end), end);
    }
    return chosen;
  }
  const auto is_better = [&](int64_t a, int64_t b) { return before(a, b) || (!before(b, a) && a < b); };
  std::make_heap(chosen.begin(), chosen.end(), is_better);
  std::pop_heap(chosen.begin(), chosen.end(), is_better);
  chosen.pop_back();
  for (int64_t index = k + 1; index < length; ++index) {
    if (!is_better(index, chosen.front())) continue;
    std::pop_heap(chosen.begin(), chosen.end(), is_better);
    chosen.back() = index;
    std::push_heap(chosen.begin(), chosen.end(), is_better);
  }
  if (sorted) std::sort_heap(chosen.begin(), chosen.end(), is_better);
  return chosen;
}

}  // namespace tfgraft::native
