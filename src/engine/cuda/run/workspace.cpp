#include "engine/cuda/run/workspace.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "engine/cuda/driver/gpu.h"
#include "engine/cuda/error.h"

namespace tfgraft::native::cuda {

std::shared_ptr<WorkspacePool> WorkspacePool::shared() {
  static std::mutex mutex;
  static auto* const current = new std::weak_ptr<WorkspacePool>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<WorkspacePool> pool = current->lock();
  if (!pool) *current = pool = std::make_shared<WorkspacePool>();
  return pool;
}

std::unique_ptr<Workspace> WorkspacePool::take_idle_or_new() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<Workspace>();
  std::unique_ptr<Workspace> workspace = std::move(idle_.back());
  idle_.pop_back();
  return workspace;
}

void WorkspacePool::free_idle() {
  // Freeing waits for the GPU, so it happens after the lock is released.
  Workspaces freed;
  const std::scoped_lock lock(mutex_);
  freed.swap(idle_);
}

/// It takes half as much again, so that slowly growing requests seldom allocate. If that fails, it frees what other
/// callers left and takes only what it needs.
void WorkspacePool::grow(Allocation& memory, int64_t bytes, Allocation (*allocate)(int64_t)) {
  if (memory.data() && memory.bytes() >= bytes) return;
  const int64_t roomy = std::max(bytes, memory.bytes() + (memory.bytes() / 2));
  memory = {};
  try {
    memory = allocate(roomy);
  } catch (const GpuError&) {
    free_idle();
    memory = allocate(bytes);
  }
}

WorkspacePool::Lease::Lease(WorkspacePool& pool, int64_t arena_bytes, int64_t pinned_bytes)
    : pool_(pool), workspace_(pool.take_idle_or_new()) {
  pool.grow(workspace_->arena, arena_bytes, Allocation::on_device);
  pool.grow(workspace_->pinned, pinned_bytes, Allocation::pinned);
}

WorkspacePool::Lease::~Lease() {
  // A call that ends in an error may have left work on the stream.
  if (std::uncaught_exceptions() > 0) driver().await_stream.attempt(workspace_->stream.handle());
  const std::scoped_lock lock(pool_.mutex_);
  pool_.idle_.push_back(std::move(workspace_));
}

}  // namespace tfgraft::native::cuda
