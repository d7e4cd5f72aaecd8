// Each GPU thread is a fiber, and one block runs at a time. The schedule is as unkind as a GPU's may be, so that a
// missing barrier or wait gives a wrong answer:
//
// - A warp runs as far as it can before the next one starts. Half the launches take blocks, warps and lanes backwards.
// - Shared memory starts as NaN. An asynchronous copy makes its target NaN at once, and lands only when it is awaited.
#include "grid.h"

#include <pmmintrin.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <random>
#include <span>
#include <vector>

#include "failure.h"
#include "guarded_memory.h"
#include "tensor_core.h"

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

struct PendingCopy {
  void* to;
  const void* from;
  int bytes;
  int group;
};

struct Fiber {
  enum class State : uint8_t { Ready, AtBarrier, AtShuffle, AtMma, Done };

  void* stack;
  State state;
  /// Of a shuffle.
  unsigned word;
  int source_lane;
  MmaType mma_type;
  MmaRegisters mma;
  std::vector<PendingCopy> copies;
  int committed_groups;
};
using enum Fiber::State;

/// The grid that is running.
struct Scheduler {
  const KernelEntry* kernel;
  const void* arguments;
  GridShape shape;
  bool goes_backwards;
  std::minstd_rand random;
  Machine machine;
  void* own_stack;
  std::array<Fiber, kMostThreads> fibers;
  GuardedMemory stacks{kMostThreads * kStackBytes, 16};
};
Scheduler& scheduler = *new Scheduler{};

Fiber& running() { return scheduler.fibers[scheduler.machine.thread]; }

void stop_at(Fiber::State state) {
  running().state = state;
  tfgraft_switch_stack(&running().stack, scheduler.own_stack);
}

unsigned shuffle(unsigned word, int lane) {
  expect(lane >= 0 && lane < kLanes, "a shuffle names no lane");
  running().word = word;
  running().source_lane = lane;
  stop_at(AtShuffle);
  return running().word;
}

void mma(MmaType type, float* sums, const unsigned* a, const unsigned* b) {
  running().mma_type = type;
  running().mma = {sums, a, b};
  stop_at(AtMma);
}

void copy_async(void* to, const void* from, int bytes) {
  const ptrdiff_t offset = static_cast<char*>(to) - scheduler.machine.shared_memory;
  expect(offset >= 0 && offset + bytes <= scheduler.shape.shared_bytes, "a copy ends outside shared memory");
  expect(offset % bytes == 0 && reinterpret_cast<uintptr_t>(from) % bytes == 0, "a copy is not aligned");
  std::memset(to, 0xff, bytes);
  running().copies.push_back({to, from, bytes, running().committed_groups});
}

void await_copies(int groups_left) {
  std::vector<PendingCopy>& copies = running().copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < running().committed_groups - groups_left; ++copy) {
    if (copy->from) {
      std::memcpy(copy->to, copy->from, copy->bytes);
    } else {
      std::memset(copy->to, 0, copy->bytes);
    }
  }
  copies.erase(copies.begin(), copy);
}

void run_thread() {
  scheduler.kernel->run(scheduler.machine, scheduler.arguments);
  expect(running().copies.empty(), "a thread ends with a copy that it has not awaited");
  stop_at(Done);
}

void start_fiber(int thread) {
  // As if `run_thread` had been called, and had then switched away.
  void** top = reinterpret_cast<void**>(scheduler.stacks.data() + ((thread + 1) * kStackBytes)) - 2;
  *top = reinterpret_cast<void*>(run_thread);
  Fiber& fiber = scheduler.fibers[thread];
  fiber.stack = static_cast<void*>(top - kSavedRegisters);
  fiber.state = Ready;
  fiber.committed_groups = 0;
}

int in_turn(int turn, int count) { return scheduler.goes_backwards ? count - 1 - turn : turn; }

/// Does what all lanes are waiting for.
void finish_warp_instruction(std::span<Fiber, kLanes> lanes) {
  if (lanes[0].state == AtShuffle) {
    std::array<unsigned, kLanes> words;
    for (int i = 0; i < kLanes; ++i) words[i] = lanes[lanes[i].source_lane].word;
    for (int i = 0; i < kLanes; ++i) lanes[i].word = words[i];
    return;
  }
  std::array<MmaRegisters, kLanes> registers;
  for (int i = 0; i < kLanes; ++i) registers[i] = lanes[i].mma;
  multiply_fragments(lanes[0].mma_type, registers);
}

/// Until it is done or at a barrier. Returns which.
Fiber::State run_warp(int warp) {
  const std::span<Fiber, kLanes> lanes(&scheduler.fibers[warp * kLanes], kLanes);
  while (true) {
    for (int turn = 0; turn < kLanes; ++turn) {
      scheduler.machine.thread = (warp * kLanes) + in_turn(turn, kLanes);
      tfgraft_switch_stack(&scheduler.own_stack, running().stack);
    }
    const Fiber::State state = lanes[0].state;
    expect(std::ranges::count(lanes, state, &Fiber::state) == kLanes, "only some lanes of a warp meet");
    if (state == Done || state == AtBarrier) return state;
    finish_warp_instruction(lanes);
  }
}

void run_block() {
  const int warps = scheduler.shape.threads / kLanes;
  for (int thread = 0; thread < scheduler.shape.threads; ++thread) start_fiber(thread);
  for (int done = 0; done == 0;) {
    for (int turn = 0; turn < warps; ++turn) done += run_warp(in_turn(turn, warps)) == Done ? 1 : 0;
    expect(done == 0 || done == warps, "only some warps of a block reach a barrier");
  }
}

}  // namespace

void run_grid(const KernelEntry& kernel, GridShape shape, const void* arguments) {
  expect(shape.threads % kLanes == 0, "a block is not whole warps");
  const GuardedMemory shared(shape.shared_bytes, 16);
  scheduler.kernel = &kernel;
  scheduler.arguments = arguments;
  scheduler.shape = shape;
  scheduler.goes_backwards = std::bernoulli_distribution()(scheduler.random);
  scheduler.machine = {.shared_memory = shared.data(),
                       .sync_block = [] { stop_at(AtBarrier); },
                       .shuffle = shuffle,
                       .copy_async = copy_async,
                       .commit_copies = [] { ++running().committed_groups; },
                       .await_copies = await_copies,
                       .mma = mma,
                       .to_16_bits = to_16_bits,
                       .widen_float16 = widen_float16};
  // Kernels are compiled with --ftz.
  const unsigned callers_mode = _mm_getcsr();
  _mm_setcsr(callers_mode | _MM_DENORMALS_ZERO_ON | _MM_FLUSH_ZERO_ON);
  for (int turn = 0; turn < shape.blocks; ++turn) {
    scheduler.machine.block = in_turn(turn, shape.blocks);
    shared.poison();
    run_block();
  }
  _mm_setcsr(callers_mode);
}

}  // namespace tfgraft::emulator
