#include "runtime/threads.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace tfgraft::runtime {
namespace {

long number_in(const char* variable) {
  const char* given = std::getenv(variable);
  return given ? std::strtol(given, nullptr, 10) : 0;
}

/// The C API does not tell the size of the intra-op pool, however it was set, but its threads have a name.
long intra_op_threads() {
  long count = 0;
  std::error_code error;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", error)) {
    std::string name;
    std::ifstream(thread.path() / "comm") >> name;
    count += name.starts_with("tf_numa_") ? 1 : 0;
  }
  return count;
}

}  // namespace

int thread_count() {
  static const int kCount = [] {
    cpu_set_t allowed;
    const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    for (const long count : {number_in("TFGRAFT_THREADS"), number_in("TF_NUM_INTRAOP_THREADS"), intra_op_threads()}) {
      if (count > 0) return static_cast<int>(std::min<long>(count, cores));
    }
    return cores;
  }();
  return kCount;
}

}  // namespace tfgraft::runtime
