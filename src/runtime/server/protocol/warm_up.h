#pragma once

#include <filesystem>

#include "runtime/server/core/version.h"

namespace tfgraft::server {

/// Runs each of the folder's warm-up requests this many times, and gives their number. Throws if one fails, or takes
/// longer than `longest_call`.
int warm_up(Version& version, const std::filesystem::path& folder, int64_t repeats, Clock::duration longest_call);

}  // namespace tfgraft::server
