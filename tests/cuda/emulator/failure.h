#pragma once

#include <cstdio>
#include <cstdlib>

namespace tfgraft::emulator {

/// For what a real GPU would refuse, hang on or get wrong. An error code would only send the work to the CPU.
inline void expect(bool condition, const char* complaint) {
  if (condition) return;
  std::fprintf(stderr, "CUDA emulator: %s\n", complaint);
  std::abort();
}

}  // namespace tfgraft::emulator
