#include "tfgraft/workflows/profile_report.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace tfgraft {

namespace {

/// The totals of each kind of step, the dearest first.
Report totals_by_kind(const Report& steps, double peak_multiply_adds) {
  std::map<std::string, Report> totals;
  for (const Report& step : steps) {
    Report& total = totals.try_emplace(step["kind"], Report{{"kind", step["kind"]}, {"steps", 0}}).first->second;
    total["steps"] = total["steps"].get<int>() + 1;
    for (const char* key : {"seconds", "multiply_adds", "bytes"})
      total[key] = total.value(key, 0.0) + step[key].get<double>();
  }
  std::vector<Report> kinds;
  for (auto& [kind, total] : totals) {
    total["share_of_peak"] = total["multiply_adds"].get<double>() / total["seconds"].get<double>() / peak_multiply_adds;
    kinds.push_back(std::move(total));
  }
  std::ranges::stable_sort(kinds, std::greater(), [](const Report& kind) { return kind["seconds"].get<double>(); });
  return kinds;
}

}  // namespace

Report describe_profile(const EngineProfile& profile, const Timing& timing) {
  enum Column : uint8_t { kNode, kKind, kShape, kCoreNanoseconds, kMultiplyAdds, kBytes };
  const auto calls = static_cast<double>(timing.latencies.size());
  const double seconds = std::reduce(timing.latencies.begin(), timing.latencies.end()) / calls;
  const double in_clusters = timing.cluster_seconds / calls;
  Report steps = Report::array();
  for (const absl::string_view line : absl::StrSplit(profile.table, '\n', absl::SkipEmpty())) {
    const std::vector<std::string> fields = absl::StrSplit(line, '\t');
    const auto per_call = [&](Column column) { return std::stod(fields.at(column)) / calls; };
    const double core_seconds = per_call(kCoreNanoseconds) / 1e9;
    steps.push_back({{"node", fields.at(kNode)},
                     {"kind", fields.at(kKind)},
                     {"shape", fields.at(kShape)},
                     {"seconds", core_seconds / profile.threads},
                     {"multiply_adds", per_call(kMultiplyAdds)},
                     {"share_of_peak", per_call(kMultiplyAdds) / core_seconds / profile.peak_multiply_adds},
                     {"bytes", per_call(kBytes)}});
  }
  return {{"seconds", seconds},
          {"cluster_seconds", in_clusters},
          {"tensorflow_seconds", std::max(seconds - in_clusters, 0.0)},
          {"peak_multiply_adds_per_core", profile.peak_multiply_adds},
          {"kinds", totals_by_kind(steps, profile.threads * profile.peak_multiply_adds)},
          {"steps", steps}};
}

}  // namespace tfgraft
