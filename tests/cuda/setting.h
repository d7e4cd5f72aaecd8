#pragma once

#include <string>
#include <vector>

namespace tfgraft::native {

/// What the tests run on.
struct Setting {
  /// The path of its library. Empty on a real GPU.
  std::string emulator;
  /// Where a real NVRTC may be.
  std::vector<std::string> nvrtc_paths;
  /// Whether cases also run at the sizes of real models, which take the emulator minutes.
  bool has_real_sizes = false;
};

inline Setting setting;

}  // namespace tfgraft::native
