#include "engine/host/broadcasting.h"

#include <algorithm>

namespace tfgraft::native {

Broadcast::Broadcast(std::initializer_list<Sizes> operands) {
  require_well_formed(operands.size() > 0 && operands.size() <= kMostOperands);
  for (const Sizes& operand : operands) sizes_ = broadcast_sizes(sizes_, operand);
  if (count_of(sizes_) == 0) return;
  for (const Sizes& operand : operands) layouts_.push_back(Layout::dense(operand).broadcast(sizes_));
  merge_axes(layouts_);
}

void Broadcast::for_each_run(Workers threads, int64_t bytes_each, const std::function<void(const Run&)>& visit) const {
  parallel_ranges(threads, count_of(sizes_), bytes_each, [&](int64_t begin, int64_t end) {
    const int64_t row = layouts_.front().sizes.back();
    for (Run run{.first = begin}; run.first < end; run.first += run.count) {
      run.count = std::min(row - (run.first % row), end - run.first);
      for (size_t i = 0; i < layouts_.size(); ++i) {
        run.starts[i] = layouts_[i].offset(run.first);
        run.steps[i] = layouts_[i].strides.back();
      }
      visit(run);
    }
  });
}

}  // namespace tfgraft::native
