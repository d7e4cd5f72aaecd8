#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tfgraft {

struct Task {
  std::string job;
  int index;
  std::string address;

  /// "/job:ps/task:1"
  std::string device() const;
};

/// The tasks of a TensorFlow cluster, as one worker sees them.
struct ClusterSpec {
  std::vector<Task> tasks;
  /// The position of the task that the graph is for.
  int worker = 0;
  /// Another worker runs the same graph, so nothing may be placed on the others.
  bool shared = false;

  /// Positions in `tasks`.
  std::vector<int> tasks_of(std::string_view job) const;
};

/// Reads a ClusterSpec as JSON, or a whole TF_CONFIG. Throws BadInput, naming what is wrong.
ClusterSpec read_cluster_spec(const std::filesystem::path& file, std::optional<int> worker);

struct DeviceName {
  std::string job;
  std::optional<int> task;
  /// The rest, such as "/device:GPU:0".
  std::string device;
};

DeviceName parse_device_name(const std::string& name);

}  // namespace tfgraft
