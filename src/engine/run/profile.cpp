#include "engine/run/profile.h"

#include <map>
#include <mutex>

namespace tfgraft::native {
namespace {

struct Profile {
  std::atomic<bool> is_on = false;
  std::mutex mutex;
  std::vector<StepTotal> totals;
  std::map<std::pair<const Step*, Sizes>, size_t> positions;
};

Profile& process_profile() {
  static Profile profile;
  return profile;
}

}  // namespace

void start_profile() {
  Profile& profile = process_profile();
  const std::scoped_lock lock(profile.mutex);
  profile.totals.clear();
  profile.positions.clear();
  profile.is_on = true;
}

bool is_profiling() { return process_profile().is_on.load(std::memory_order_relaxed); }

void record_call(std::span<const StepCost> costs, std::span<const StepClock> clocks, const PreparedPlan* plan) {
  Profile& profile = process_profile();
  const std::scoped_lock lock(profile.mutex);
  for (size_t i = 0; i < costs.size(); ++i) {
    if (clocks[i] == 0) continue;
    const StepCost& cost = costs[i];
    const auto [position, is_new] = profile.positions.try_emplace({cost.step, cost.sizes}, profile.totals.size());
    if (is_new)
      profile.totals.push_back(
          {cost.step->node, std::string(cost.step->name()), cost.sizes, plan && plan->runs_on_gpu(i)});
    StepTotal& total = profile.totals[position->second];
    total.nanoseconds += clocks[i];
    total.multiply_adds += cost.multiply_adds;
    total.bytes += cost.bytes;
  }
}

std::vector<StepTotal> finish_profile() {
  Profile& profile = process_profile();
  const std::scoped_lock lock(profile.mutex);
  profile.is_on = false;
  return profile.totals;
}

}  // namespace tfgraft::native
