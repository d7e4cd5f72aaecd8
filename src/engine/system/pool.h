// The engine's threads: one pool for the process. A caller works on its own tasks too, so it never depends on a worker
// being free.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

namespace tfgraft::native {

/// How long an idle worker spins before it sleeps, for the whole process.
void set_longest_spin(std::chrono::microseconds spin);

/// Numbered tasks. Each thread starts with a run of its own, so that it meets the same rows in layer after layer, and
/// then takes what is left of the others'.
class TaskGroup {
 public:
  /// Offers the tasks to `helpers` workers at once, less one for each other caller that keeps a core busy. `task` must
  /// outlive this.
  TaskGroup(int64_t count, int helpers, const std::function<void(int64_t)>& task);
  TaskGroup(const TaskGroup&) = delete;
  TaskGroup& operator=(const TaskGroup&) = delete;
  /// Waits for the tasks that have started. The others never run.
  ~TaskGroup();

  /// Works until all tasks are done. Throws what one of them threw.
  void finish();

 private:
  friend class Pool;
  static constexpr int kMostShares = 64;

  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  bool has_unclaimed_tasks() const;
  void work(int first_share);
  void withdraw();

  const std::function<void(int64_t)>& task_;
  int most_helpers_;
  int share_count_;
  std::thread::id owner_ = std::this_thread::get_id();
  /// How many tasks its owner was inside.
  int depth_;
  bool is_offered_;
  std::atomic<int> helpers_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  std::vector<Share> shares_;
};

/// Calls `task` for each number below `count`, on up to this many threads, and returns when all are done.
using RunTasks = void (*)(int threads, int64_t count, const std::function<void(int64_t)>& task);
void run_on_pool(int threads, int64_t count, const std::function<void(int64_t)>& task);

/// The threads that one call may use. By default, only the caller's.
struct Workers {
  int count = 1;
  RunTasks run_tasks = run_on_pool;
};

template <class Task>
void parallel_for(Workers threads, int64_t count, const Task& task) {
  if (threads.count > 1 && count > 1) return threads.run_tasks(threads.count, count, std::cref(task));
  for (int64_t i = 0; i < count; ++i) task(i);
}

/// Calls `task(begin, end)` on ranges that cover `count` items, each of which touches about `bytes_each`.
template <class Task>
void parallel_ranges(Workers threads, int64_t count, int64_t bytes_each, const Task& task) {
  // A smaller range is finished sooner than another core could start on it.
  constexpr int64_t kBytesPerRange = int64_t{48} << 10;
  if (count == 0) return;
  if (threads.count == 1) return task(int64_t{0}, count);
  const int64_t items = std::max<int64_t>(kBytesPerRange / std::max<int64_t>(bytes_each, 1), 1);
  const int64_t ranges = std::min<int64_t>((count + items - 1) / items, int64_t{8} * threads.count);
  parallel_for(threads, ranges, [&](int64_t i) { task(count * i / ranges, count * (i + 1) / ranges); });
}

/// Calls `task(round, part)` for each part in each round, and starts a round when the one before is done. A part stays
/// with one thread, and so in one cache, unless that thread is late. `task` must not throw.
void in_lockstep(Workers threads, int64_t rounds, int parts, const std::function<void(int64_t, int)>& task);

}  // namespace tfgraft::native
