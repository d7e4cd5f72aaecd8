// engine/cuda/kernels/ptx.cuh for a CPU. It includes no system header, which keeps a kernel quick to compile.
#pragma once

#include "machine.h"

#define TFGRAFT_INLINE inline
#define TFGRAFT_OUT_OF_LINE __attribute__((noinline))
#define TFGRAFT_UNROLL
#define TFGRAFT_KEEP_LOOP

#define TFGRAFT_ENTRY(Kernel)                                                                            \
  extern "C" __attribute__((visibility("default"))) const tfgraft::emulator::KernelEntry tfgraft_kernel{ \
      [](const tfgraft::emulator::Machine& machine, const void* arguments) {                             \
        tfgraft::native::cuda::machine = &machine;                                                       \
        tfgraft::native::cuda::enter<Kernel>(*static_cast<const Kernel::Arguments*>(arguments));         \
      },                                                                                                 \
      sizeof(Kernel::Arguments), Kernel::kThreads};

// CUDA has these built in. The C library's stand in for them.
extern "C" {
void* memcpy(void* to, const void* from, decltype(sizeof 0) bytes);
float fabsf(float), sqrtf(float), expf(float), expm1f(float), logf(float), log1pf(float), erff(float), erfcf(float);
float lgammaf(float), floorf(float), ceilf(float), rintf(float), roundf(float);
float sinf(float), cosf(float), tanf(float), asinf(float), acosf(float), atanf(float);
float sinhf(float), coshf(float), tanhf(float), asinhf(float), acoshf(float), atanhf(float);
float copysignf(float, float), atan2f(float, float), powf(float, float), fmodf(float, float);
float fmaf(float, float, float), fmaxf(float, float), exp2f(float);
}

namespace tfgraft::native::cuda {

static const emulator::Machine* machine;

inline int thread_index() { return machine->thread; }
inline int block_index() { return machine->block; }
inline char* shared_memory() { return machine->shared_memory; }
inline void sync_block() { machine->sync_block(); }
inline unsigned shuffle(unsigned word, int lane) { return machine->shuffle(word, lane); }
inline void sync_warp() { shuffle(0, 0); }
inline unsigned lanes_where(bool condition) {
  const int lane = thread_index() % 32;
  unsigned lanes = (condition ? 1U : 0U) << lane;
  for (int distance = 1; distance < 32; distance *= 2) lanes |= shuffle(lanes, lane ^ distance);
  return lanes;
}
inline int lowest_set_bit(unsigned word) { return __builtin_ctz(word); }

inline void follow_previous_kernel() { machine->follow_previous_kernel(); }
/// It touches the byte, so that a wrong address shows.
inline void prefetch(const void* address) {
  [[maybe_unused]] const char byte = *static_cast<const volatile char*>(address);
}

inline float quick_exp2(float x) { return exp2f(x); }
inline float quick_reciprocal(float x) { return 1 / x; }
inline float quick_clamp(float x, float low, float high) { return x < low ? low : (x > high ? high : x); }

inline unsigned multiply_high(unsigned a, unsigned b) { return (static_cast<unsigned long long>(a) * b) >> 32; }
inline unsigned bits_of(float x) { return __builtin_bit_cast(unsigned, x); }
inline float from_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }

template <int kBytes>
void copy_async(void* to, const void* from, bool is_inside) {
  machine->copy_async(to, is_inside ? from : nullptr, kBytes);
}
inline void commit_copies() { machine->commit_copies(); }
template <int kGroupsLeft>
void await_copies() {
  machine->await_copies(kGroupsLeft);
}

/// To the nearest, and a tie away from zero.
inline unsigned to_tf32(float x) { return x != x ? 0x7fffe000 : (bits_of(x) + 0x1000) & 0xffffe000; }
inline unsigned to_pair(emulator::MmaType type, float first, float second) {
  return machine->to_16_bits(type, first) | (machine->to_16_bits(type, second) << 16);
}
inline unsigned to_float16_pair(float first, float second) {
  return to_pair(emulator::MmaType::Float16, first, second);
}
inline unsigned to_bfloat16_pair(float first, float second) {
  return to_pair(emulator::MmaType::BFloat16, first, second);
}
inline float widen_float16(unsigned short bits) { return machine->widen_float16(bits); }

template <bool kIsTransposed>
void load_blocks(unsigned* words, const void* line) {
  machine->load_blocks(words, line, kIsTransposed);
}

template <emulator::MmaType kType>
void mma(float* sums, const unsigned* upper, const unsigned* lower, const unsigned* column) {
  const unsigned a[] = {upper[0], lower[0], upper[1], lower[1]};
  machine->mma(kType, sums, a, column);
}
constexpr auto mma_tf32 = mma<emulator::MmaType::Tf32>;
constexpr auto mma_float16 = mma<emulator::MmaType::Float16>;
constexpr auto mma_bfloat16 = mma<emulator::MmaType::BFloat16>;

}  // namespace tfgraft::native::cuda
