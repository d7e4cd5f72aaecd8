#include "tfgraft/workflows/profile_report.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "program/device_kind.h"

namespace tfgraft {

namespace {

bool is_on_cpu(const Report& part) { return part["device"] == name_of(native::DeviceKind::Cpu); }

/// The totals of each kind of step on each device, the dearest first.
Report totals_by_kind(const Report& steps, double peak_multiply_adds) {
  std::map<std::pair<std::string, std::string>, Report> totals;
  for (const Report& step : steps) {
    const Report none{{"kind", step["kind"]}, {"device", step["device"]}, {"steps", 0}};
    Report& total =
        totals.try_emplace({step["kind"].get<std::string>(), step["device"].get<std::string>()}, none).first->second;
    total["steps"] = total["steps"].get<int>() + 1;
    for (const char* key : {"seconds", "multiply_adds", "bytes"})
      total[key] = total.value(key, 0.0) + step[key].get<double>();
  }
  std::vector<Report> kinds;
  for (auto& [kind, total] : totals) {
    if (is_on_cpu(total))
      total["share_of_peak"] =
          total["multiply_adds"].get<double>() / total["seconds"].get<double>() / peak_multiply_adds;
    kinds.push_back(std::move(total));
  }
  std::ranges::stable_sort(kinds, std::greater(), [](const Report& kind) { return kind["seconds"].get<double>(); });
  return kinds;
}

}  // namespace

Report describe_profile(const EngineProfile& profile, const Timing& timing) {
  enum Column : uint8_t { kNode, kKind, kShape, kCoreNanoseconds, kMultiplyAdds, kBytes, kDevice };
  const auto calls = static_cast<double>(timing.latencies.size());
  const double seconds = std::reduce(timing.latencies.begin(), timing.latencies.end()) / calls;
  const double in_clusters = timing.cluster_seconds / calls;
  Report steps = Report::array();
  for (const absl::string_view line : absl::StrSplit(profile.table, '\n', absl::SkipEmpty())) {
    const std::vector<std::string> fields = absl::StrSplit(line, '\t');
    const auto per_call = [&](Column column) { return std::stod(fields.at(column)) / calls; };
    const double core_seconds = per_call(kCoreNanoseconds) / 1e9;
    Report& step = steps.emplace_back(Report{{"node", fields.at(kNode)},
                                             {"kind", fields.at(kKind)},
                                             {"shape", fields.at(kShape)},
                                             {"device", fields.at(kDevice)},
                                             {"seconds", core_seconds},
                                             {"multiply_adds", per_call(kMultiplyAdds)},
                                             {"bytes", per_call(kBytes)}});
    if (!is_on_cpu(step)) continue;
    step["seconds"] = core_seconds / profile.threads;
    step["share_of_peak"] = per_call(kMultiplyAdds) / core_seconds / profile.peak_multiply_adds;
  }
  return {{"seconds", seconds},
          {"cluster_seconds", in_clusters},
          {"tensorflow_seconds", std::max(seconds - in_clusters, 0.0)},
          {"peak_multiply_adds_per_core", profile.peak_multiply_adds},
          {"kinds", totals_by_kind(steps, profile.threads * profile.peak_multiply_adds)},
          {"steps", steps}};
}

}  // namespace tfgraft
