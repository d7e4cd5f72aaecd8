#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <thread>

namespace tfgraft::native {

/// The threads that a cluster may use. The first of these that is set decides:
///
///   TFGRAFT_THREADS, `intra_op_threads`, TF_NUM_INTRAOP_THREADS, the number of cores.
///
/// The result is never more than the cores that the process may run on. Only TFGRAFT_THREADS can pass the cgroup's
/// quota. `intra_op_threads` is the size of TensorFlow's pool, or 0 outside TensorFlow.
int thread_count(int intra_op_threads = 0);

/// Lets a new thread run on all the cores of the process. It starts with those of the thread that made it, which may be
/// pinned to one.
void allow_all_cores(std::thread& thread);

/// The tightest CPU quota of this process's cgroup and its ancestors, in cores, rounded up. Nothing if there is none.
/// Reads proc/self/cgroup and proc/self/mountinfo under `root`.
std::optional<int> cgroup_cores(const std::filesystem::path& root = "/");

/// Counts the calling thread, while this lives, among those that keep a core busy with a cluster.
class ScopedCaller {
 public:
  ScopedCaller() { ++count_; }
  ScopedCaller(const ScopedCaller&) = delete;
  ScopedCaller& operator=(const ScopedCaller&) = delete;
  ~ScopedCaller() { --count_; }

  static int count() { return count_.load(std::memory_order_relaxed); }

 private:
  static inline std::atomic<int> count_ = 0;
};

}  // namespace tfgraft::native
