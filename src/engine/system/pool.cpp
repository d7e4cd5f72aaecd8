#include "engine/system/pool.h"

#include <pthread.h>

#include <chrono>
#include <mutex>

#include "engine/system/float_mode.h"
#include "engine/system/memory.h"
#include "engine/system/threads.h"

namespace tfgraft::native {

namespace {

/// An idle worker spins for this long, since the next layer is usually nearer than a wake-up.
std::atomic<std::chrono::microseconds> longest_spin{std::chrono::microseconds(500)};

/// How many tasks this thread is inside.
thread_local int task_depth = 0;

}  // namespace

void set_longest_spin(std::chrono::microseconds spin) { longest_spin = spin; }

/// For a wait that should be short. If it is not, the thread that is waited for may need this core.
class Backoff {
 public:
  void wait() {
    constexpr int kPausesBeforeYielding = 1000;
    if (pauses_ == kPausesBeforeYielding) return std::this_thread::yield();
    ++pauses_;
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    asm volatile("yield");
#endif
  }

 private:
  int pauses_ = 0;
};

/// It is held for a few instructions, and a mutex would put a thread that just missed it to sleep.
class SpinLock {
 public:
  void lock() {
    for (Backoff backoff; held_.exchange(true, std::memory_order_acquire);) backoff.wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

class Pool {
 public:
  /// Never freed, like its threads. The child of a fork has none of those, so it starts a pool of its own.
  static Pool& instance() {
    static Pool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool(); });
      return new Pool();
    }();
    return *pool;
  }

  void offer(TaskGroup& group) {
    if (workers_.load(std::memory_order_relaxed) < group.most_helpers_) grow(group.most_helpers_);
    {
      const std::scoped_lock lock(lock_);
      groups_.push_back(&group);
    }
    offers_.fetch_add(1);
    offers_.notify_all();
  }

  /// No worker joins the group after this.
  void withdraw(TaskGroup& group) {
    const std::scoped_lock lock(lock_);
    std::erase(groups_, &group);
  }

  /// Works on the first group that `suits` accepts and that has tasks left. False if there is none.
  bool help(int share, const auto& suits) {
    std::unique_lock lock(lock_);
    const auto found = std::ranges::find_if(
        groups_, [&](const TaskGroup* group) { return suits(*group) && group->has_unclaimed_tasks(); });
    if (found == groups_.end()) return false;
    TaskGroup& group = **found;
    group.helpers_.fetch_add(1);
    lock.unlock();
    group.work(share);
    group.helpers_.fetch_sub(1);
    return true;
  }

 private:
  void grow(int workers) {
    const std::scoped_lock lock(growing_);
    try {
      for (; workers_ < workers; ++workers_) {
        std::thread worker(&Pool::serve, this, workers_.load());
        allow_all_cores(worker);
        worker.detach();
      }
    } catch (const std::system_error&) {
      // The system has no more threads to give, so callers do more of their own tasks.
      return;
    }
  }

  void wait_for_offer(uint32_t seen) {
    trim_thread_scratch();
    const auto deadline = std::chrono::steady_clock::now() + longest_spin.load(std::memory_order_relaxed);
    for (Backoff backoff; std::chrono::steady_clock::now() < deadline; backoff.wait()) {
      if (offers_.load() != seen) return;
    }
    offers_.wait(seen);
  }

  [[noreturn]] void serve(int index) {
    const ScopedFlushToZero flush;
    for (;;) {
      const uint32_t seen = offers_.load();
      if (!help(index + 1, [&](const TaskGroup& group) { return index < group.most_helpers_; })) wait_for_offer(seen);
    }
  }

  SpinLock lock_;
  std::vector<TaskGroup*> groups_;
  std::atomic<uint32_t> offers_ = 0;
  std::mutex growing_;
  std::atomic<int> workers_ = 0;
};

TaskGroup::TaskGroup(int64_t count, int helpers, const std::function<void(int64_t)>& task)
    : task_(task),
      most_helpers_(helpers - std::max(ScopedCaller::count() - 1, 0)),
      share_count_(static_cast<int>(std::clamp<int64_t>(count, 1, std::clamp(most_helpers_ + 1, 1, kMostShares)))),
      depth_(task_depth),
      is_offered_(most_helpers_ > 0),
      shares_(share_count_) {
  for (int i = 0; i < share_count_; ++i) {
    shares_[i].next.store(count * i / share_count_, std::memory_order_relaxed);
    shares_[i].end = count * (i + 1) / share_count_;
  }
  if (is_offered_) Pool::instance().offer(*this);
}

TaskGroup::~TaskGroup() {
  withdraw();
  for (Backoff backoff; helpers_.load() > 0;) backoff.wait();
}

bool TaskGroup::has_unclaimed_tasks() const {
  return std::ranges::any_of(shares_,
                             [](const Share& share) { return share.next.load(std::memory_order_relaxed) < share.end; });
}

void TaskGroup::work(int first_share) {
  ++task_depth;
  for (int i = 0; i < share_count_; ++i) {
    Share& share = shares_[(first_share + i) % share_count_];
    for (int64_t task = share.next++; task < share.end; task = share.next++) {
      try {
        task_(task);
      } catch (...) {
        const bool is_first = !failed_.exchange(true);
        if (is_first) error_ = std::current_exception();
      }
    }
  }
  --task_depth;
}

void TaskGroup::withdraw() {
  if (is_offered_) Pool::instance().withdraw(*this);
  is_offered_ = false;
}

void TaskGroup::finish() {
  work(0);
  withdraw();
  // While a worker has this group's last task, this thread's other groups may need doing. Not those from outside the
  // task that it is in, which may hold a lock that they take.
  const auto is_own = [&](const TaskGroup& group) { return group.owner_ == owner_ && group.depth_ == depth_; };
  while (helpers_.load() > 0 && Pool::instance().help(0, is_own)) continue;
  for (Backoff backoff; helpers_.load() > 0;) backoff.wait();
  if (error_) std::rethrow_exception(error_);
}

void run_on_pool(int threads, int64_t count, const std::function<void(int64_t)>& task) {
  TaskGroup(count, threads - 1, task).finish();
}

void in_lockstep(Workers threads, int64_t rounds, int parts, const std::function<void(int64_t, int)>& task) {
  struct alignas(64) Progress {
    std::atomic<int64_t> rounds_claimed = 0;
    std::atomic<int64_t> rounds_done = 0;
  };
  std::vector<Progress> progress(parts);
  const auto run_if_unclaimed = [&](int64_t round, int part) {
    std::atomic<int64_t>& claimed = progress[part].rounds_claimed;
    int64_t expected = round;
    if (claimed.load(std::memory_order_relaxed) != round || !claimed.compare_exchange_strong(expected, round + 1))
      return;
    task(round, part);
    progress[part].rounds_done.store(round + 1, std::memory_order_release);
  };
  parallel_for({parts, threads.run_tasks}, parts, [&](int64_t own) {
    for (int64_t round = 0; round < rounds; ++round) {
      for (int i = 0; i < parts; ++i) run_if_unclaimed(round, static_cast<int>((own + i) % parts));
      for (const Progress& part : progress) {
        for (Backoff backoff; part.rounds_done.load(std::memory_order_acquire) <= round;) backoff.wait();
      }
    }
  });
}

}  // namespace tfgraft::native
