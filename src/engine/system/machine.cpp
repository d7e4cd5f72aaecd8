#include "engine/system/machine.h"

#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

namespace tfgraft::native {
namespace {

int64_t second_cache_bytes() {
  constexpr int64_t kLargestKib = 1 << 20;
  const char* setting = std::getenv("TFGRAFT_CACHE_KIB");
  if (!setting || *setting == '\0') {
    constexpr int64_t kUsualBytes = 1 << 20;
    const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return reported > 0 ? reported : kUsualBytes;
  }
  std::istringstream words(setting);
  int64_t kib = 0;
  std::string rest;
  if (words >> kib && !(words >> rest) && kib > 0 && kib <= kLargestKib) return kib << 10;
  throw std::invalid_argument("TFGRAFT_CACHE_KIB is '" + std::string(setting) + "', and not a number from 1 to " +
                              std::to_string(kLargestKib));
}

}  // namespace

Machine this_machine() { return {&best_kernels(), second_cache_bytes()}; }

double measure_peak_multiply_adds(const Kernels& kernels) {
  // The best of many short tries, some of which no other process interrupts.
  constexpr int kTries = 50;
  constexpr int64_t kRounds = 100'000;
  double best = 0;
  for (int i = 0; i < kTries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    const auto done = static_cast<double>(kernels.multiply_in_registers(kRounds));
    best = std::max(best, done / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace tfgraft::native
