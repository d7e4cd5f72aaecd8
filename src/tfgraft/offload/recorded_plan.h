#pragma once

#include <set>

#include "tfgraft/check/comparison.h"
#include "tfgraft/offload/selection.h"
#include "tfgraft/support/json.h"

namespace tfgraft {

/// The decisions in the report of an earlier compile, which --plan follows.
class RecordedPlan {
 public:
  /// Throws BadInput if the file is not such a report, or names a backend that `auto` does not use.
  RecordedPlan(std::filesystem::path report, std::span<const BackendEntry* const> backends);

  bool has_exact_passes() const { return exact_passes_; }
  bool uses_gpu() const {
    return std::ranges::any_of(entries_, [](const Entry& entry) { return entry.schedule.device == DeviceKind::Cuda; });
  }
  bool has_plain_graph() const { return plain_graph_; }
  /// Whether `jit_compile` functions were inlined, which decides the names of the plan's nodes.
  bool takes_jit_functions() const { return takes_jit_functions_; }
  /// Whether the graph itself was narrowed, or else the layers of its clusters.
  bool narrows_graph() const { return narrows_graph_; }
  bool narrows_layers() const { return !layers_.empty(); }
  bool widens_at_load() const { return widens_at_load_; }
  struct Layer {
    LayerType type = LayerType::Float32;
    LayerCalibration calibration;
  };
  /// One of a node's layers, by its position among them. A layer that the plan does not list is float32.
  Layer layer_of(std::string_view function, const std::string& node, size_t position) const;
  /// Throws BadInput if the plan has a layer that is not among these, each of which is a function and a node.
  void require_layers_among(const std::set<std::pair<std::string, std::string>>& layers) const;
  /// What the search was held to. Nothing if there was none, or it had a metric of the user's own.
  struct Budget {
    Metric metric;
    double max_error;
  };
  const std::optional<Budget>& budget() const { return budget_; }
  /// The entry points that had samples.
  const std::set<std::string>& sampled_entry_points() const { return sampled_; }
  /// The fingerprint of the narrowed clusters that those samples checked, or an empty text.
  const std::string& checked_fingerprint() const { return fingerprint_; }
  /// The backends that the plan uses.
  std::set<std::string> backends() const;
  /// Throws BadInput if the model lacks a node.
  AllowedNodes clusters_of(const std::string& backend, const Model& model) const;
  /// Gives each cluster the schedule that was planned for it.
  Selection with_schedules(Selection clusters) const;

 private:
  struct Entry {
    std::string backend;
    std::string function;
    std::vector<std::string> nodes;
    Schedule schedule;
    /// The first entry of the same group. The parts of a group are found together, and then cut as before.
    int group = 0;
  };

  void read_precision(const Json& precision);

  std::filesystem::path file_;
  std::vector<Entry> entries_;
  std::map<std::pair<std::string, std::string>, std::vector<Layer>> layers_;
  std::set<std::string> sampled_;
  std::string fingerprint_;
  std::optional<Budget> budget_;
  bool narrows_graph_ = false;
  bool widens_at_load_ = false;
  bool exact_passes_ = false;
  bool plain_graph_ = false;
  bool takes_jit_functions_ = false;
};

}  // namespace tfgraft
