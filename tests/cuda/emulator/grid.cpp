// Each GPU thread is a fiber, and one cluster of blocks runs at a time. The schedule is as unkind as a GPU's may be, so
// that a missing barrier or wait gives a wrong answer:
//
// - A warp runs as far as it can before the next one starts. Half the launches take blocks, warps and lanes backwards.
// - Shared memory starts as NaN. An asynchronous copy makes its target NaN at once, and lands only when it is awaited.
#include "grid.h"

#include <pmmintrin.h>

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "failure.h"
#include "scheduler.h"

/// Saves the registers that a call must keep, and goes on where the other stack stopped.
extern "C" void tfgraft_switch_stack(void** own, void* other);
asm(R"(
  .pushsection .text
  .hidden tfgraft_switch_stack
  .globl tfgraft_switch_stack
tfgraft_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace tfgraft::emulator {
namespace {

constexpr int kSavedRegisters = 6;
/// Not a power of two, so that the tops of the stacks fall in different sets of the cache.
constexpr size_t kStackBytes = (64 << 10) + 576;

constexpr int kMostFibers = kMostClusterBlocks * kMostThreads / 2;

/// The grid that is running.
struct Scheduler {
  const KernelEntry* kernel;
  const void* arguments;
  bool goes_backwards;
  std::minstd_rand random;
  Machine machine = machine_with_instructions();
  void* own_stack;
  Cluster cluster;
  std::vector<Fiber> fibers{kMostFibers};
  GuardedMemory stacks{kMostFibers * kStackBytes, 16};
};
Scheduler& scheduler = *new Scheduler{};

void run_thread() {
  scheduler.kernel->run(scheduler.machine, scheduler.arguments);
  const Fiber& fiber = *scheduler.cluster.fiber;
  expect(fiber.copies.empty(), "a thread ends with a copy that it has not awaited");
  expect(fiber.has_followed_previous, "a thread has not waited for the last kernel");
  stop_at(nullptr);
}

void start_fiber(int number) {
  // As if `run_thread` had been called, and had then switched away.
  void** top = reinterpret_cast<void**>(scheduler.stacks.data() + ((number + 1) * kStackBytes)) - 2;
  *top = reinterpret_cast<void*>(run_thread);
  scheduler.fibers[number] = {.stack = static_cast<void*>(top - kSavedRegisters)};
}

int in_turn(int turn, int count) { return scheduler.goes_backwards ? count - 1 - turn : turn; }

void run_lanes(Warp& warp) {
  scheduler.cluster.warp = &warp;
  scheduler.machine.block = warp.block->index;
  scheduler.machine.shared_memory = warp.block->shared.data();
  for (int turn = 0; turn < kLanes; ++turn) {
    const int lane = in_turn(turn, kLanes);
    scheduler.machine.thread = (warp.index * kLanes) + lane;
    scheduler.cluster.fiber = &warp.lanes[lane];
    tfgraft_switch_stack(&scheduler.own_stack, warp.lanes[lane].stack);
  }
  expect(std::ranges::count(warp.lanes, warp.lanes[0].instruction, &Fiber::instruction) == kLanes,
         "only some lanes of a warp meet");
}

/// Until it ends or must wait for others. Returns whether it got any further.
bool run_warp(Warp& warp) {
  bool has_moved = false;
  while (!warp.has_ended && (!warp.is_waiting || warp.lanes[0].instruction(warp))) {
    run_lanes(warp);
    has_moved = warp.is_waiting = true;
    warp.has_ended = !warp.lanes[0].instruction;
    if (!warp.has_ended) continue;
    expect(warp.products.empty(), "a warp ends with a product that it has not awaited");
    --warp.block->warps_running;
  }
  return has_moved;
}

void run_cluster(int first_block) {
  Cluster& cluster = scheduler.cluster;
  const GridShape& shape = cluster.shape;
  cluster.meeting = {};
  std::vector<Warp> warps;
  for (int rank = 0; rank < shape.cluster_blocks; ++rank) {
    ThreadBlock& block = cluster.blocks[rank];
    block.start(first_block + rank, shape.threads / kLanes);
    for (int warp = 0; warp < block.warps_running; ++warp)
      warps.push_back({&block, warp, std::span(scheduler.fibers).subspan(warps.size() * kLanes, kLanes)});
  }
  for (int i = 0; i < shape.cluster_blocks * shape.threads; ++i) start_fiber(i);
  const int count = static_cast<int>(warps.size());
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (int turn = 0; turn < count; ++turn) has_moved |= run_warp(warps[in_turn(turn, count)]);
  }
  expect(std::ranges::all_of(warps, &Warp::has_ended), "some warps wait for ever");
  for (const ThreadBlock& block : cluster.blocks) {
    for (const auto& [offset, barrier] : block.barriers)
      expect(!barrier.has_copies(), "a block ends with a copy that it has not awaited");
  }
}

}  // namespace

Cluster& running_cluster() { return scheduler.cluster; }

void stop_at(WarpInstruction instruction, void* operands) {
  Fiber& fiber = *scheduler.cluster.fiber;
  fiber.instruction = instruction;
  fiber.operands = operands;
  tfgraft_switch_stack(&fiber.stack, scheduler.own_stack);
}

void run_grid(const KernelEntry& kernel, GridShape shape, const void* arguments) {
  expect(shape.threads % kLanes == 0, "a block is not whole warps");
  expect(shape.cluster_blocks <= kMostClusterBlocks && shape.blocks % shape.cluster_blocks == 0 &&
             shape.cluster_blocks * shape.threads <= kMostFibers,
         "a grid is not whole clusters, or those are too large");
  scheduler.kernel = &kernel;
  scheduler.arguments = arguments;
  scheduler.goes_backwards = std::bernoulli_distribution()(scheduler.random);
  scheduler.cluster.shape = shape;
  scheduler.cluster.blocks.clear();
  for (int rank = 0; rank < shape.cluster_blocks; ++rank) scheduler.cluster.blocks.emplace_back(shape.shared_bytes);
  // Kernels are compiled with --ftz.
  const unsigned callers_mode = _mm_getcsr();
  _mm_setcsr(callers_mode | _MM_DENORMALS_ZERO_ON | _MM_FLUSH_ZERO_ON);
  const int clusters = shape.blocks / shape.cluster_blocks;
  for (int turn = 0; turn < clusters; ++turn) run_cluster(in_turn(turn, clusters) * shape.cluster_blocks);
  _mm_setcsr(callers_mode);
}

}  // namespace tfgraft::emulator
