// The messages in a SavedModel's folder, and those that TensorFlow takes with one.
#pragma once

#include <filesystem>

#include "runtime/server/core/version.h"

namespace tfgraft::server {

/// The signatures of the meta graph that has exactly these tags. Throws with the name of the file at fault.
Description read_description(const std::filesystem::path& folder, const std::vector<std::string>& tags);

/// An encoded ConfigProto. With 0 threads, TensorFlow chooses.
std::string session_config(int intra_op_threads, int inter_op_threads);
/// An encoded RunOptions.
std::string run_options(std::chrono::milliseconds timeout);

}  // namespace tfgraft::server
