#include <algorithm>
#include <variant>

#include "engine/cuda/launching/launching.h"
#include "engine/cuda/launching/rewriting.h"

namespace tfgraft::native::cuda {
namespace {

struct BufferUses {
  int reads = 0;
  int writes = 0;
  size_t last_write = 0;
};

std::vector<BufferUses> uses_of_buffers(const Plan& plan) {
  std::vector<BufferUses> all(plan.buffers.size());
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    for (const auto [view, access] : operands_of(plan.launches[i])) {
      BufferUses& uses = all[view->buffer];
      const bool writes = access == LaunchOperand::Access::Write;
      ++(writes ? uses.writes : uses.reads);
      if (writes) uses.last_write = i;
    }
  }
  return all;
}

/// `view` walks through a dense copy of `original`. This is the same walk through the original, if each of its axes
/// stays within one of the original's. With rows of 4 that lie 12 apart, [3,2,2]{4,2,1} becomes [3,2,2]{12,2,1}.
std::optional<View> through_original(const View& view, const View& original) {
  std::vector<Layout> merged{original, Layout::dense(original.sizes)};
  merge_axes(merged);
  const Layout& source = merged[0];
  const Sizes& dense_strides = merged[1].strides;
  if (view.start != 0) return std::nullopt;
  View result = original.with({view.sizes, view.strides, original.start});
  Sizes reached(source.rank());
  for (int i = 0; i < view.rank(); ++i) {
    const int64_t stride = view.strides[i];
    if (stride == 0 || view.sizes[i] == 1) continue;
    const auto found = std::ranges::find_if(dense_strides, [&](int64_t each) { return each <= stride; });
    if (found == dense_strides.end() || stride % *found != 0) return std::nullopt;
    const auto axis = found - dense_strides.begin();
    reached[axis] += (view.sizes[i] - 1) * (stride / *found);
    if (reached[axis] >= source.sizes[axis]) return std::nullopt;
    result.strides[i] = stride / *found * source.strides[axis];
    // Kernels count on neighbours staying neighbours.
    if (stride == 1 && result.strides[i] != 1) return std::nullopt;
  }
  return result;
}

bool reads_any_strides(const Launch& launch) {
  const auto is = [&]<class... Kinds>() { return (std::holds_alternative<Kinds>(launch.kind) || ...); };
  return is.operator()<launch::Map, launch::BatchProduct, launch::Attend>();
}

}  // namespace

void skip_copies(SharedOutPlan& work) {
  Plan& plan = work.plan;
  const std::vector<BufferUses> uses = uses_of_buffers(plan);
  const auto copy_behind = [&](BufferId buffer) -> const launch::Copy* {
    const auto [reads, writes, place] = uses[buffer];
    if (plan.buffers[buffer].home != Buffer::Home::Scratch || reads != 1 || writes != 1) return nullptr;
    const auto* copy = std::get_if<launch::Copy>(&plan.launches[place].kind);
    const bool is_needless =
        copy && work.is_for_gpu[place] && plan.is_whole(copy->to) && uses[copy->from.buffer].last_write <= place;
    return is_needless ? copy : nullptr;
  };

  std::vector<bool> is_skipped(plan.launches.size());
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    if (!work.is_for_gpu[i] || !reads_any_strides(plan.launches[i])) continue;
    for (const auto [view, access] : operands_of(plan.launches[i])) {
      const launch::Copy* copy = copy_behind(view->buffer);
      const std::optional<View> direct = copy ? through_original(*view, copy->from) : std::nullopt;
      if (!direct) continue;
      const View before = std::exchange(*view, *direct);
      if (takes(plan.launches[i], plan)) {
        is_skipped[uses[before.buffer].last_write] = true;
      } else {
        *view = before;
      }
    }
  }

  std::vector<Launch> all = std::exchange(plan.launches, {});
  const std::vector<bool> were_for_gpu = std::exchange(work.is_for_gpu, {});
  for (size_t i = 0; i < all.size(); ++i) {
    if (is_skipped[i]) continue;
    plan.launches.push_back(std::move(all[i]));
    work.is_for_gpu.push_back(were_for_gpu[i]);
  }
}

}  // namespace tfgraft::native::cuda
