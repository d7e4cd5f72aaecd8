// Compiled kernels on disk, shared by all of a user's processes.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tfgraft::native::cuda {

/// Empty if nothing is to be kept.
std::filesystem::path cubin_cache_folder();

/// The files are code that will be run. So a folder that another user could write to is not used, and a file that does
/// not match its checksum counts as missing. A cache that cannot be read or written only costs time.
class CubinCache {
 public:
  explicit CubinCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// The key must hold all that the cubin depends on.
  std::optional<std::string> find(std::string_view key) const;
  /// The file appears whole or not at all.
  void keep(std::string_view key, std::string_view cubin) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace tfgraft::native::cuda
