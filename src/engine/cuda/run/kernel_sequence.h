#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/cuda/driver/resources.h"
#include "engine/cuda/launching/launching.h"
#include "engine/device.h"

namespace tfgraft::native::cuda {

/// Where one call has its memory.
struct CallAddresses {
  std::vector<char*> buffers;
  FaultKind* fault_word;
  /// From pinned memory to the arena, before the leg's kernels.
  std::vector<Transfer> fetches;
  /// The other way, after them.
  std::vector<Transfer> deliveries;

  bool operator==(const CallAddresses&) const = default;
};

/// The kernels of one leg. Any number of threads may use it at once, each with its own stream and memory.
class KernelSequence {
 public:
  /// Both must outlive this. `functions` has one for each of the calls' sources.
  KernelSequence(std::span<const KernelCall> calls, std::span<const Handle> functions, size_t copy_kernel)
      : calls_(calls), functions_(functions), copy_kernel_(copy_kernel) {}

  /// A graph holds addresses, and building one costs more than to launch its kernels. So the kernels are launched one
  /// by one until they meet the same addresses a second time. Keep the result until the stream has been awaited.
  [[nodiscard]] std::shared_ptr<const KernelGraph> start(const CallAddresses& addresses, const Stream& stream) const;

  /// Waits for the kernels, and adds the time of each to the clock of its launch's step.
  void run_timed(const CallAddresses& addresses, const Stream& stream, std::span<StepClock> clocks) const;

 private:
  struct Meeting {
    CallAddresses addresses;
    /// Null after the first.
    std::shared_ptr<const KernelGraph> graph;
  };

  /// Calls `use` with the kernel's KernelNode.
  void bind(const KernelCall& call, const CallAddresses& addresses, const auto& use) const;
  /// The same for the kernels that make these transfers, and for all that a call needs.
  void bind_transfers(std::span<const Transfer> transfers, const CallAddresses& addresses, const auto& use) const;
  void bind_all(const CallAddresses& addresses, const auto& use) const;
  /// Null if these addresses are new.
  std::shared_ptr<const KernelGraph> graph_for(const CallAddresses& addresses) const;

  std::span<const KernelCall> calls_;
  std::span<const Handle> functions_;
  size_t copy_kernel_;
  mutable std::mutex mutex_;
  /// The latest first.
  mutable std::list<Meeting> meetings_;
};

}  // namespace tfgraft::native::cuda
