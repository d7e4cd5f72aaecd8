#include "tfgraft/offload/recorded_plan.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_join.h>
#include <fmt/format.h>

#include "tfgraft/support/error.h"
#include "tfgraft/support/files.h"

namespace tfgraft {

namespace {

/// A plan holds what `auto` decided.
std::vector<std::string> plannable_backends(std::span<const BackendEntry* const> backends) {
  std::vector<std::string> names;
  for (const BackendEntry* entry : backends) {
    if (entry->role != BackendEntry::Role::Unused) names.emplace_back(entry->name);
  }
  return names;
}

}  // namespace

RecordedPlan::RecordedPlan(fs::path report, std::span<const BackendEntry* const> backends) : file_(std::move(report)) {
  const std::vector<std::string> plannable = plannable_backends(backends);
  try {
    const auto parsed = Json::parse(read_text_file(file_));
    exact_passes_ = parsed.value("exact_passes", false);
    takes_jit_functions_ = parsed.value("takes_jit_functions", false);
    plain_graph_ = parsed.value("plain_graph", false);
    if (parsed.contains("precision")) read_precision(parsed["precision"]);
    std::map<std::tuple<std::string, std::string, std::string>, int> groups;
    for (const auto& cluster : parsed.at("offload").at("clusters")) {
      const auto& schedule = cluster.at("schedule");
      entries_.push_back({cluster.at("backend"),
                          cluster.at("function"),
                          cluster.at("nodes"),
                          {schedule.at("chunk_rows"), schedule.at("one_core")}});
      Entry& entry = entries_.back();
      const std::string device = schedule.value("device", "cpu");
      if (!native::device_named(device)) throw BadInput("--plan {}: there is no device '{}'", file_.string(), device);
      entry.schedule.device = *native::device_named(device);
      const int index = static_cast<int>(entries_.size()) - 1;
      const std::string whole = cluster.value("part_of", std::to_string(index));
      entry.group = groups.try_emplace({entry.backend, entry.function, whole}, index).first->second;
      if (entry.schedule.chunk_rows < 0) throw BadInput("--plan {}: chunk_rows is negative", file_.string());
      if (std::ranges::count(plannable, entry.backend) == 0)
        throw BadInput("--plan {}: only {} can be planned, not '{}'", file_.string(), absl::StrJoin(plannable, ", "),
                       entry.backend);
    }
  } catch (const nlohmann::json::exception& error) {
    throw BadInput("--plan {} is not the --report of a compile: {}", file_.string(), error.what());
  }
}

void RecordedPlan::read_precision(const Json& precision) {
  narrows_graph_ = !precision.contains("layers");
  if (narrows_graph_) return;
  widens_at_load_ = precision.at("widens_at_load");
  sampled_ = precision.value("sampled", sampled_);
  fingerprint_ = precision.value("fingerprint", "");
  const auto* const metric = std::ranges::find(kMetricNames, precision.value("metric", ""));
  if (metric != kMetricNames.end() && precision.at("budget").is_number())
    budget_ = {static_cast<Metric>(metric - kMetricNames.begin()), precision["budget"]};
  for (const Json& layer : precision.at("layers")) {
    const std::string name = layer.at("type");
    const auto* const found = std::ranges::find(kLayerTypeNames, name);
    if (found == kLayerTypeNames.end()) {
      throw BadInput("--plan {}: '{}' is not a layer's type; those are {}", file_.string(), name,
                     fmt::join(kLayerTypeNames, ", "));
    }
    const std::optional<LayerCalibration> calibration =
        layer.contains("calibration") ? read_calibration(layer["calibration"]) : LayerCalibration();
    if (!calibration)
      throw BadInput("--plan {}: the calibration of {} is damaged", file_.string(), layer["name"].dump());
    layers_[{layer.at("function"), layer.at("name")}].push_back(
        {static_cast<LayerType>(found - kLayerTypeNames.begin()), *calibration});
  }
}

RecordedPlan::Layer RecordedPlan::layer_of(std::string_view function, const std::string& node, size_t position) const {
  const auto found = layers_.find({std::string(function), node});
  return found != layers_.end() && position < found->second.size() ? found->second[position] : Layer();
}

void RecordedPlan::require_layers_among(const std::set<std::pair<std::string, std::string>>& layers) const {
  for (const auto& [place, planned] : layers_) {
    const bool is_wide =
        std::ranges::all_of(planned, [](const Layer& each) { return each.type == LayerType::Float32; });
    if (is_wide || layers.contains(place)) continue;
    throw BadInput("--plan {}: the model has no layer '{}'; a plan fits the model and the flags that made it",
                   file_.string(), place.second);
  }
}

std::set<std::string> RecordedPlan::backends() const {
  std::set<std::string> names;
  for (const Entry& entry : entries_) names.insert(entry.backend);
  return names;
}

AllowedNodes RecordedPlan::clusters_of(const std::string& backend, const Model& model) const {
  AllowedNodes allowed_nodes;
  absl::flat_hash_set<const Node*> planned;
  for (const Entry& entry : entries_) {
    const Function* function = model.find_function(entry.function);
    for (const std::string& name : entry.nodes) {
      const Node* node = nullptr;
      if (entry.function.empty()) {
        node = model.graph.find(name);
      } else if (function) {
        node = function->body.find(name);
      }
      if (!node)
        throw BadInput("--plan {}: the model has no node '{}'; a plan fits the model and the flags that made it",
                       file_.string(), name);
      if (!planned.insert(node).second) throw BadInput("--plan {}: node '{}' is in two clusters", file_.string(), name);
      if (entry.backend == backend) allowed_nodes[node] = entry.group;
    }
  }
  return allowed_nodes;
}

Selection RecordedPlan::with_schedules(Selection clusters) const {
  std::map<std::pair<std::string_view, std::string_view>, Schedule> schedules;
  for (const Entry& entry : entries_) {
    for (const std::string& node : entry.nodes) schedules[{entry.function, node}] = entry.schedule;
  }
  for (Choice& choice : clusters)
    choice.schedule = schedules.at({choice.cluster().region.name, choice.cluster().name()});
  return clusters;
}

}  // namespace tfgraft
