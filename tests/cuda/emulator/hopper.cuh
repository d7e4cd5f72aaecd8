// engine/cuda/kernels/hopper.cuh for a CPU.
#pragma once

#include "ptx.cuh"

namespace tfgraft::native::cuda {

struct Barrier {
  unsigned long long state;
};

inline void open_barrier(Barrier& barrier, int arrivals) { machine->open_barrier(&barrier, arrivals); }
inline void publish_barriers() {}
inline void arrive(Barrier& barrier) { machine->arrive(&barrier, 0); }
inline void arrive_and_expect(Barrier& barrier, int bytes) { machine->arrive(&barrier, bytes); }
inline void arrive_after_copies(Barrier& barrier) { machine->arrive_after_copies(&barrier); }
inline void await_phase(Barrier& barrier, int phase) { machine->await_phase(&barrier, phase); }

inline void copy_in_bulk(void* to, const void* from, int bytes, Barrier& barrier) {
  machine->copy_in_bulk(to, from, bytes, &barrier);
}
/// It touches both ends, so that a wrong address shows.
inline void prefetch_in_bulk(const void* from, int bytes) {
  prefetch(from);
  prefetch(static_cast<const char*>(from) + bytes - 1);
}

inline void sync_cluster() { machine->sync_cluster(); }
template <int kCount>
void send(int rank, void* to, const float* x, Barrier& barrier) {
  machine->send(rank, to, x, kCount * sizeof(float), &barrier);
}

template <int kRegisters>
void give_up_registers() {
  static_assert(kRegisters % 8 == 0);
}
template <int kRegisters>
void take_registers() {
  static_assert(kRegisters % 8 == 0);
}

inline void show_copies_to_products() {}
inline void show_registers_to_products() {}
inline void commit_products() { machine->commit_products(); }
template <int kGroupsLeft>
void await_products() {
  machine->await_products(kGroupsLeft);
}
template <int kCount>
void pin_sums(float (& /*sums*/)[kCount]) {}

template <int kSums>
void start_tf32_product(float (&sums)[kSums], const unsigned* left, const void* right, bool adds) {
  machine->start_product({emulator::MmaType::Tf32,
                          2 * kSums,
                          adds,
                          sums,
                          {left[0], left[1], left[2], left[3]},
                          nullptr,
                          static_cast<const char*>(right)});
}
template <bool kIsBFloat16, int kSums>
void start_16_bit_product(float (&sums)[kSums], const void* left, const void* right) {
  const emulator::MmaType type = kIsBFloat16 ? emulator::MmaType::BFloat16 : emulator::MmaType::Float16;
  machine->start_product(
      {type, 2 * kSums, true, sums, {}, static_cast<const char*>(left), static_cast<const char*>(right)});
}

}  // namespace tfgraft::native::cuda
