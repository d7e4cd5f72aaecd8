// What the driver hands out, with owners that give it back. Making or using one needs a ContextScope, and throws
// GpuError if it fails. Destroying one needs nothing.
#pragma once

#include <cstdint>
#include <memory>

#include "engine/cuda/driver/api.h"

namespace tfgraft::native::cuda {

struct Release {
  Entry<Handle> Driver::* entry;
  void operator()(Handle handle) const;
};
using Owned = std::unique_ptr<void, Release>;

/// A run of bytes whose start is aligned for any load.
class Allocation {
 public:
  Allocation() = default;
  static Allocation on_device(int64_t bytes);
  /// Host memory that kernels can read and write too, at the same address.
  static Allocation pinned(int64_t bytes);

  char* data() const { return static_cast<char*>(memory_.get()); }
  int64_t bytes() const { return bytes_; }
  /// Leaves the freeing to the caller.
  char* release() && { return static_cast<char*>(memory_.release()); }

 private:
  Allocation(Owned memory, int64_t bytes) : memory_(std::move(memory)), bytes_(bytes) {}

  Owned memory_;
  int64_t bytes_ = 0;
};

/// Work runs in the order in which it is put on a stream, and apart from that of all other streams.
class Stream {
 public:
  Stream();

  Handle handle() const { return stream_.get(); }
  /// Between any two kinds of memory.
  void copy(void* to, const void* from, int64_t bytes) const;
  void launch(const KernelNode& kernel, int cluster_blocks) const;
  void await() const;

 private:
  Owned stream_;
};

/// The moment at which a stream gets to where it now ends.
class Moment {
 public:
  explicit Moment(const Stream& stream);

  /// Once the stream has been awaited.
  int64_t nanoseconds_since(const Moment& earlier) const;

 private:
  Owned event_;
};

/// Kernels that run one after another, and are started with one call. Where the GPU allows it, each starts early, and
/// waits by itself for the one before. It is built node by node, since the capture of a
/// stream would be destroyed by another thread's use of CUDA.
class KernelGraph {
 public:
  KernelGraph();

  void append(const KernelNode& kernel, int cluster_blocks);
  /// After the last kernel, and before the first launch.
  void finish();
  void launch(const Stream& stream) const;

 private:
  Owned graph_;
  Handle last_node_ = nullptr;
  Owned instantiated_;
};

}  // namespace tfgraft::native::cuda
