#pragma once

#include <filesystem>

namespace tfgraft {

/// The `tfgraft` Python package, in whose `bin` folder this executable lies.
inline std::filesystem::path own_package() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

}  // namespace tfgraft
