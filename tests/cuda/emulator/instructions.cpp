// What each function of a Machine does.
#include <algorithm>
#include <cstring>

#include "failure.h"
#include "scheduler.h"

namespace tfgraft::emulator {
namespace {

constexpr int kVectorBytes = 16;

Fiber& own_fiber() { return *running_cluster().fiber; }
Warp& own_warp() { return *running_cluster().warp; }
ThreadBlock& own_block() { return *own_warp().block; }

template <class Operands>
Operands& operands_of(const Warp& warp, int lane) {
  return *static_cast<Operands*>(warp.lanes[lane].operands);
}

/// In the running block's shared memory.
ptrdiff_t offset_of(const void* address, int bytes, int alignment) {
  const ptrdiff_t offset = static_cast<const char*>(address) - own_block().shared.data();
  expect(offset >= 0 && offset + bytes <= running_cluster().shape.shared_bytes, "an access ends outside shared memory");
  expect(offset % alignment == 0, "an access to shared memory is not aligned");
  return offset;
}

bool meet(Warp& warp, Meeting& meeting, int warps) {
  if (warp.earlier_meetings < 0) {
    warp.earlier_meetings = meeting.times_met;
    if (++meeting.arrived == warps) meeting = {0, meeting.times_met + 1};
  }
  if (warp.earlier_meetings == meeting.times_met) return false;
  warp.earlier_meetings = -1;
  return true;
}

void sync_block() {
  stop_at([](Warp& warp) { return meet(warp, warp.block->meeting, running_cluster().shape.threads / kLanes); });
}

void sync_cluster() {
  stop_at([](Warp& warp) {
    Cluster& cluster = running_cluster();
    return meet(warp, cluster.meeting, cluster.shape.cluster_blocks * cluster.shape.threads / kLanes);
  });
}

struct Shuffle {
  unsigned word;
  int lane;
  unsigned result;
};

unsigned shuffle(unsigned word, int lane) {
  expect(lane >= 0 && lane < kLanes, "a shuffle names no lane");
  Shuffle operands{word, lane};
  const auto exchange = [](Warp& warp) {
    for (int i = 0; i < kLanes; ++i) {
      auto& own = operands_of<Shuffle>(warp, i);
      own.result = operands_of<Shuffle>(warp, own.lane).word;
    }
    return true;
  };
  stop_at(exchange, &operands);
  return operands.result;
}

struct BlockLoad {
  unsigned* words;
  const uint16_t* line;
  bool is_transposed;
};

void load_blocks(unsigned* words, const void* line, bool is_transposed) {
  offset_of(line, kVectorBytes, kVectorBytes);
  BlockLoad operands{words, static_cast<const uint16_t*>(line), is_transposed};
  const auto load = [](Warp& warp) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto& own = operands_of<BlockLoad>(warp, lane);
      for (int block = 0; block < 4; ++block) {
        const auto half = [&](int which) -> unsigned {
          const int group = lane / 4;
          const int place = (lane % 4 * 2) + which;
          return operands_of<BlockLoad>(warp, (8 * block) + (own.is_transposed ? place : group))
              .line[own.is_transposed ? group : place];
        };
        own.words[block] = half(0) | (half(1) << 16U);
      }
    }
    return true;
  };
  stop_at(load, &operands);
}

void mma(MmaType type, float* sums, const unsigned* a, const unsigned* b) {
  using Operands = std::pair<MmaType, MmaRegisters>;
  Operands operands{type, {sums, a, b}};
  const auto multiply = [](Warp& warp) {
    std::array<MmaRegisters, kLanes> registers;
    for (int i = 0; i < kLanes; ++i) registers[i] = operands_of<Operands>(warp, i).second;
    multiply_fragments(operands_of<Operands>(warp, 0).first, registers);
    return true;
  };
  stop_at(multiply, &operands);
}

// Copies.

PendingCopy copy_to_shared(void* to, const void* from, int bytes, int alignment) {
  offset_of(to, bytes, alignment);
  expect(reinterpret_cast<uintptr_t>(from) % alignment == 0 && bytes % alignment == 0, "a copy is not aligned");
  return {to, from, bytes};
}

void copy_async(void* to, const void* from, int bytes) {
  Fiber& fiber = own_fiber();
  expect(fiber.has_followed_previous, "a thread copies data before the last kernel has ended");
  fiber.copies.emplace_back(fiber.committed_groups, copy_to_shared(to, from, bytes, bytes));
}

void await_copies(int groups_left) {
  Fiber& fiber = own_fiber();
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->first < fiber.committed_groups - groups_left; ++copy) copy->second.land();
  fiber.copies.erase(fiber.copies.begin(), copy);
}

// Barriers in shared memory.

ptrdiff_t offset_of_barrier(const void* barrier) { return offset_of(barrier, sizeof(uint64_t), sizeof(uint64_t)); }

PhaseBarrier& barrier_in(ThreadBlock& block, ptrdiff_t offset) {
  const auto found = block.barriers.find(offset);
  expect(found != block.barriers.end(), "a barrier is not open");
  return found->second;
}

PhaseBarrier& own_barrier(const void* barrier) { return barrier_in(own_block(), offset_of_barrier(barrier)); }

void arrive_after_copies(void* address) {
  PhaseBarrier& barrier = own_barrier(address);
  for (auto& [group, copy] : own_fiber().copies) barrier.add_copy(std::move(copy));
  own_fiber().copies.clear();
  barrier.arrive(0);
}

void await_phase(void* barrier, int phase) {
  using Operands = std::pair<PhaseBarrier*, int>;
  Operands operands{&own_barrier(barrier), phase};
  const auto has_ended = [](Warp& warp) {
    const auto [awaited, awaited_phase] = operands_of<Operands>(warp, 0);
    return awaited->has_ended(awaited_phase);
  };
  stop_at(has_ended, &operands);
}

void send(int rank, void* to, const void* from, int bytes, void* barrier) {
  expect(rank >= 0 && rank < running_cluster().shape.cluster_blocks, "a block sends to one outside its cluster");
  ThreadBlock& target = running_cluster().blocks[rank];
  expect(target.warps_running > 0, "a block sends to one that has ended");
  PendingCopy copy(target.shared.data() + offset_of(to, bytes, bytes), from, bytes);
  copy.keep_source();
  barrier_in(target, offset_of_barrier(barrier)).add_counted_copy(std::move(copy));
}

// A warp group's products are made only when they are awaited.

void start_product(const GroupProduct& product) {
  GroupProduct operands = product;
  const auto start = [](Warp& warp) {
    auto& [group, lanes] = warp.products.emplace_back();
    group = warp.committed_groups;
    for (int i = 0; i < kLanes; ++i) lanes[i] = operands_of<GroupProduct>(warp, i);
    return true;
  };
  stop_at(start, &operands);
}

void commit_products() {
  stop_at([](Warp& warp) {
    ++warp.committed_groups;
    return true;
  });
}

void await_products(int groups_left) {
  const auto finish = [](Warp& warp) {
    const int end_group = warp.committed_groups - operands_of<int>(warp, 0);
    for (; !warp.products.empty() && warp.products.front().first < end_group; warp.products.pop_front())
      multiply_for_group(warp.index % 4, warp.products.front().second);
    return true;
  };
  stop_at(finish, &groups_left);
}

}  // namespace

Machine machine_with_instructions() {
  return {
      .follow_previous_kernel = [] { own_fiber().has_followed_previous = true; },
      .sync_block = sync_block,
      .shuffle = shuffle,
      .copy_async = copy_async,
      .commit_copies = [] { ++own_fiber().committed_groups; },
      .await_copies = await_copies,
      .load_blocks = load_blocks,
      .mma = mma,
      .to_16_bits = to_16_bits,
      .widen_float16 = widen_float16,
      .open_barrier = [](void* barrier,
                         int arrivals) { own_block().barriers.emplace(offset_of_barrier(barrier), arrivals); },
      .arrive = [](void* barrier, int bytes) { own_barrier(barrier).arrive(bytes); },
      .arrive_after_copies = arrive_after_copies,
      .await_phase = await_phase,
      .copy_in_bulk =
          [](void* to, const void* from, int bytes, void* barrier) {
            own_barrier(barrier).add_counted_copy(copy_to_shared(to, from, bytes, kVectorBytes));
          },
      .sync_cluster = sync_cluster,
      .send = send,
      .start_product = start_product,
      .commit_products = commit_products,
      .await_products = await_products,
  };
}

}  // namespace tfgraft::emulator
