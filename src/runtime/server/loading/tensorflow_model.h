#pragma once

#include <filesystem>
#include <memory>

#include "runtime/server/core/model.h"

namespace tfgraft::server {

struct SessionOptions {
  std::vector<std::string> tags;
  /// With 0, TensorFlow chooses.
  int intra_op_threads = 0;
  int inter_op_threads = 0;
  /// Libraries of custom ops.
  std::vector<std::string> op_libraries;
  /// The limit on a run that learns of no client's deadline: a warm-up, or a cluster's loop inside TensorFlow.
  std::chrono::milliseconds longest_call{0};
};

/// The first call opens TensorFlow's C library, the plugin and the op libraries. Throws Code::Unimplemented if
/// TensorFlow is not installed.
std::unique_ptr<Model> load_in_tensorflow(const std::filesystem::path& folder, const Description& description,
                                          const SessionOptions& options);

}  // namespace tfgraft::server
