// The process's one GPU: the first that CUDA shows.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <optional>

#include "engine/cuda/driver/api.h"
#include "engine/cuda/driver/kernel_compiler.h"
#include "engine/cuda/traits.h"

namespace tfgraft::native::cuda {

enum class Memory : uint8_t { Host, OwnGpu, OtherGpu };

class Gpu {
 public:
  /// Opens the GPU on first use, for the life of the process. Throws GpuError if it cannot be used.
  static const Gpu& usable();
  /// Null where `usable` would throw.
  static const Gpu* if_usable();

  const Driver& driver() const { return driver_; }
  Handle context() const { return context_; }
  const GpuTraits& traits() const { return traits_; }
  /// Null unless a kernel of a graph can start before the one before it ends.
  const AddEdges* add_overlapping_edges() const { return add_edges_ ? &*add_edges_ : nullptr; }
  const KernelCompiler& compiler() const { return compiler_; }

  Memory memory_at(const void* address) const;

 private:
  friend struct GpuOpening;
  Gpu();

  Driver driver_;
  int device_;
  GpuTraits traits_;
  KernelCompiler compiler_;
  std::optional<AddEdges> add_edges_;
  /// The primary one, which TensorFlow and PyTorch use too.
  Handle context_ = nullptr;
  mutable std::atomic<bool> has_met_device_memory_ = false;
};

/// Makes the GPU's context this thread's, and gives the thread its own back afterwards. Every other call of the driver
/// needs one. Throws GpuError if the GPU cannot be used.
class ContextScope {
 public:
  ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();
};

/// For a thread that has a ContextScope.
const Driver& driver();

}  // namespace tfgraft::native::cuda
