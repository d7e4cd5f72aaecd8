// The state of the grid that is running, which grid.cpp schedules and instructions.cpp acts on.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <vector>

#include "barrier.h"
#include "grid.h"
#include "guarded_memory.h"
#include "tensor_core.h"

namespace tfgraft::emulator {

struct Warp;
/// Does what all lanes of a warp are waiting for. False if it must wait for other warps.
using WarpInstruction = bool (*)(Warp& warp);

/// A GPU thread.
struct Fiber {
  void* stack;
  /// What it waits at. Null once it has ended.
  WarpInstruction instruction;
  /// Of that instruction, on the fiber's own stack.
  void* operands;
  /// Each with the number of its group.
  std::vector<std::pair<int, PendingCopy>> copies;
  int committed_groups;
  bool has_followed_previous;
};

/// Threads that meet again and again.
struct Meeting {
  int arrived = 0;
  int times_met = 0;
};

struct ThreadBlock {
  /// Only a kernel with so much shared memory can have swizzled tiles. A smaller alignment puts the guard nearer.
  explicit ThreadBlock(int shared_bytes)
      : shared(shared_bytes, shared_bytes >= 12 * kSwizzleBytes ? kSwizzleBytes : 16) {}

  void start(int own_index, int warps) {
    index = own_index;
    warps_running = warps;
    meeting = {};
    barriers.clear();
    shared.poison();
  }

  int index = 0;
  GuardedMemory shared;
  Meeting meeting;
  /// By their offsets in shared memory.
  std::map<ptrdiff_t, PhaseBarrier> barriers;
  int warps_running = 0;
};

struct Warp {
  ThreadBlock* block;
  /// In the block.
  int index;
  std::span<Fiber> lanes;
  bool is_waiting = false;
  bool has_ended = false;
  /// While it is at a meeting: how many there had been before.
  int earlier_meetings = -1;
  /// Those that have been started and not awaited, each with the number of its group.
  std::deque<std::pair<int, std::array<GroupProduct, kLanes>>> products;
  int committed_groups = 0;
};

/// The cluster that is running.
struct Cluster {
  GridShape shape;
  std::deque<ThreadBlock> blocks;
  Meeting meeting;
  Warp* warp;
  Fiber* fiber;
};
Cluster& running_cluster();

/// Stops the running thread until its whole warp has done this.
void stop_at(WarpInstruction instruction, void* operands = nullptr);

/// All but the thread, the block and its shared memory.
Machine machine_with_instructions();

}  // namespace tfgraft::emulator
