#include "engine/system/threads.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace tfgraft::native {
namespace {

namespace fs = std::filesystem;

long number_in(const char* variable) {
  const char* given = std::getenv(variable);
  return given ? std::strtol(given, nullptr, 10) : 0;
}

/// The main thread's, since the calling thread may be pinned to one core.
std::optional<cpu_set_t> cores_of_process() {
  cpu_set_t cores;
  return sched_getaffinity(getpid(), sizeof cores, &cores) == 0 ? std::optional(cores) : std::nullopt;
}

int allowed_cores() {
  if (const std::optional<cpu_set_t> cores = cores_of_process()) return CPU_COUNT(&*cores);
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

bool lists_cpu(const std::string& controllers) { return (',' + controllers + ',').find(",cpu,") != std::string::npos; }

/// Each line of the file is "4:cpu,cpuacct:/path" in version 1, or "0::/path" in version 2.
fs::path own_cgroup(const fs::path& root, bool version2) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path)) {
    if (version2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return {};
}

/// No limit is written "max" in version 2, and -1 in version 1.
std::optional<int> quota_in(const fs::path& folder, bool version2) {
  long quota = 0;
  long period = 0;
  if (version2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<long>(((quota - 1) / period) + 1, INT_MAX));
}

struct Mount {
  /// The cgroup that appears at `folder`. In a container it is often not the top one.
  fs::path cgroup;
  fs::path folder;
  bool version2;
};

/// Each line of the file is "id parent device root folder options... - type source options".
std::vector<Mount> cpu_mounts(const fs::path& root) {
  std::vector<Mount> mounts;
  std::ifstream file(root / "proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t separator = line.find(" - ");
    if (separator == std::string::npos) continue;
    std::string skipped;
    std::string cgroup;
    std::string folder;
    std::string type;
    std::string options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> cgroup >> folder;
    std::istringstream(line.substr(separator)) >> skipped >> type >> skipped >> options;
    if (type == "cgroup2" || (type == "cgroup" && lists_cpu(options)))
      mounts.push_back({cgroup, root / fs::path(folder).relative_path(), type == "cgroup2"});
  }
  return mounts;
}

}  // namespace

void allow_all_cores(std::thread& thread) {
  if (const std::optional<cpu_set_t> cores = cores_of_process())
    pthread_setaffinity_np(thread.native_handle(), sizeof *cores, &*cores);
}

std::optional<int> cgroup_cores(const fs::path& root) {
  std::optional<int> tightest;
  for (const Mount& mount : cpu_mounts(root)) {
    std::vector<fs::path> folders{mount.folder};
    for (const fs::path& step : own_cgroup(root, mount.version2).lexically_relative(mount.cgroup)) {
      if (step == "..") break;
      folders.push_back(folders.back() / step);
    }
    for (const fs::path& folder : folders) {
      const std::optional<int> cores = quota_in(folder, mount.version2);
      if (cores && (!tightest || *cores < *tightest)) tightest = cores;
    }
  }
  return tightest;
}

int thread_count(int intra_op_threads) {
  const long cores = allowed_cores();
  const long requested = number_in("TFGRAFT_THREADS");
  if (requested > 0) return static_cast<int>(std::min(requested, cores));

  static const std::optional<int> kQuota = cgroup_cores();
  const long usable = std::min<long>(cores, kQuota.value_or(INT_MAX));
  const long of_tensorflow = intra_op_threads > 0 ? intra_op_threads : number_in("TF_NUM_INTRAOP_THREADS");
  return static_cast<int>(of_tensorflow > 0 ? std::min(of_tensorflow, usable) : usable);
}

}  // namespace tfgraft::native
