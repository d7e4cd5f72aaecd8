// Keeps the loaded versions of each model in step with its folder and its policy.
#pragma once

#include <filesystem>
#include <functional>
#include <set>

#include "runtime/server/core/version.h"

namespace tfgraft::server {

struct VersionPolicy {
  /// How many of the highest versions are served.
  size_t latest = 1;
  /// If given, only these count.
  std::optional<std::set<int64_t>> specific;

  bool operator==(const VersionPolicy&) const = default;
};

struct ModelConfig {
  std::string name;
  std::filesystem::path base_path;
  VersionPolicy policy;
  std::map<std::string, int64_t> labels;

  bool operator==(const ModelConfig&) const = default;
};

/// How a request names a version. With neither a number nor a label, it means the highest that is available.
struct VersionChoice {
  std::string model;
  std::optional<int64_t> number;
  std::optional<std::string> label;
};

struct VersionStatus {
  /// Numbered as in Serving's protocol.
  enum class State : uint8_t { Loading = 20, Available = 30, Unloading = 40, End = 50 };

  int64_t number = 0;
  State state = State::Loading;
  /// Why the last load failed.
  Code code = Code::Ok;
  std::string message;
};

/// Requests may call the const methods at any time, and never wait for a load. The others take turns.
class Repository {
 public:
  /// Gives a version that is ready for requests, or throws. Code::Unimplemented means that another try is of no use.
  using Load =
      std::function<std::shared_ptr<Version>(const std::string& name, int64_t number, const std::filesystem::path&)>;

  struct Options {
    int64_t retries = 0;
    std::chrono::microseconds retry_interval{0};
    /// Whether a new label may name a version that is not available yet.
    bool allows_early_labels = false;
  };

  Repository(Load load, Options options) : load_(std::move(load)), options_(options) {}

  /// Replaces the list of models, and reads their folders. Throws CodedError, with nothing changed, if it is unsound.
  void configure(const std::vector<ModelConfig>& configs);
  /// Reads each model's folder for its versions.
  void scan();
  /// Makes the loads that are due, retires the versions that they replace, and frees those that no request holds.
  void update();

  struct Absence {
    CodedError error;
    bool has_no_version;
    bool has_retries_left;
  };
  /// Why the first model that has no available version has none.
  std::optional<Absence> first_absence() const;

  bool has_model(const std::string& name) const;
  /// The version stays loaded for as long as the caller holds it.
  std::shared_ptr<Version> find(const VersionChoice& choice) const;
  /// Highest first. A label is ignored, as Serving does.
  std::vector<VersionStatus> statuses(const VersionChoice& choice) const;

 private:
  struct Slot {
    VersionStatus status;
    std::shared_ptr<Version> loaded;
    std::filesystem::path loaded_from;
    /// Empty unless the policy wants this version.
    std::filesystem::path wanted_from;
    int64_t tries_left = 0;
    Clock::time_point next_try;

    bool is_wanted() const { return !wanted_from.empty(); }
    bool is_current() const { return loaded && loaded_from == wanted_from; }
  };

  struct Watched {
    ModelConfig config;
    std::map<int64_t, Slot, std::greater<>> slots;
    bool has_empty_folder = false;
    /// What the log last said of the folder.
    std::string complaint;
  };

  void check_labels(const ModelConfig& config) const;
  void scan(Watched& model);
  void load(const std::string& name, Slot& slot);
  void retire_replaced(Watched& model);
  void free_retired();
  const Watched& watched(const std::string& name) const;

  Load load_;
  Options options_;
  /// Whoever holds this may read all that follows. To write `models_`, it also takes `state_mutex_`, briefly.
  std::mutex work_mutex_;
  std::vector<std::shared_ptr<Version>> retired_;
  mutable std::mutex state_mutex_;
  std::map<std::string, Watched> models_;
};

}  // namespace tfgraft::server
