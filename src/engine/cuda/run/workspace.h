// What one call needs for itself: a stream, and memory on both sides. A plan holds none of it, so memory grows with the
// largest request and the number of callers at once, and not with the number of shapes or programs.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "engine/cuda/driver/resources.h"

namespace tfgraft::native::cuda {

struct Workspace {
  Stream stream;
  Allocation arena;
  Allocation pinned;
};

class WorkspacePool {
 public:
  /// All programs share one pool, which goes with the last of them.
  static std::shared_ptr<WorkspacePool> shared();

  void free_idle();

  /// A workspace for as long as this lives, on a thread that has a ContextScope. Its user awaits the stream,
  /// unless an exception ends the lease.
  class Lease {
   public:
    /// Throws GpuError if there is not so much memory.
    Lease(WorkspacePool& pool, int64_t arena_bytes, int64_t pinned_bytes);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    const Workspace* operator->() const { return workspace_.get(); }

   private:
    WorkspacePool& pool_;
    std::unique_ptr<Workspace> workspace_;
  };

 private:
  using Workspaces = std::vector<std::unique_ptr<Workspace>>;

  std::unique_ptr<Workspace> take_idle_or_new();
  void grow(Allocation& memory, int64_t bytes, Allocation (*allocate)(int64_t));

  std::mutex mutex_;
  /// The last to come back is the first to go out, so that a lone caller meets the same addresses each time.
  Workspaces idle_;
};

}  // namespace tfgraft::native::cuda
