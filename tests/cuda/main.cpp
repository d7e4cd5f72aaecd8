// The CUDA device's tests. They run on the emulator that lies beside this executable, or with --on-gpu on a real GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string_view>

#include "engine/cuda/device.h"
#include "engine/cuda/driver/kernel_compiler.h"
#include "setting.h"

int main(int argc, char** argv) {
  using namespace tfgraft::native;
  ::testing::InitGoogleTest(&argc, argv);
  const auto has_flag = [&](std::string_view flag) { return std::count(argv + 1, argv + argc, flag) > 0; };
  constexpr int kNewestRelease = 13;
  setting.nvrtc_paths = cuda::nvrtc_paths(kNewestRelease);
  setting.has_real_sizes = has_flag("--real-sizes");
  if (!has_flag("--on-gpu")) {
    setting.emulator = std::filesystem::canonical("/proc/self/exe").replace_filename("libtfgraft_cuda_emulator.so");
    setenv("TFGRAFT_CUDA_DRIVER", setting.emulator.c_str(), 1);
    setenv("TFGRAFT_NVRTC", setting.emulator.c_str(), 1);
  }
  if (const std::string obstacle = cuda_obstacle(); !obstacle.empty()) {
    std::cerr << "These tests need a GPU, and none can be used: " << obstacle << '\n';
    return EXIT_FAILURE;
  }
  return RUN_ALL_TESTS();
}
