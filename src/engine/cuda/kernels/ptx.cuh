// All that the kernels need of the GPU, besides CUDA's mathematical functions. The emulator replaces this one file.
#pragma once

#define TFGRAFT_INLINE __forceinline__
#define TFGRAFT_OUT_OF_LINE __noinline__
#define TFGRAFT_UNROLL _Pragma("unroll")

/// Makes a class with `Arguments`, `kThreads` and `run` the module's entry point.
#define TFGRAFT_ENTRY(Kernel)                                               \
  extern "C" __global__ void __launch_bounds__(Kernel::kThreads)            \
      tfgraft_kernel(const __grid_constant__ Kernel::Arguments arguments) { \
    Kernel::run(arguments);                                                 \
  }

extern __shared__ __align__(16) char tfgraft_shared_memory[];

namespace tfgraft::native::cuda {

TFGRAFT_INLINE int thread_index() { return threadIdx.x; }
TFGRAFT_INLINE int block_index() { return blockIdx.x; }
TFGRAFT_INLINE char* shared_memory() { return tfgraft_shared_memory; }
TFGRAFT_INLINE void sync_block() { __syncthreads(); }
/// The word of another lane. The whole warp must call this.
TFGRAFT_INLINE unsigned shuffle(unsigned word, int lane) { return __shfl_sync(~0U, word, lane); }
/// A bit for each lane whose condition holds. The whole warp must call this.
TFGRAFT_INLINE unsigned lanes_where(bool condition) { return __ballot_sync(~0U, condition); }
TFGRAFT_INLINE int lowest_set_bit(unsigned word) { return __ffs(word) - 1; }

TFGRAFT_INLINE unsigned multiply_high(unsigned a, unsigned b) { return __umulhi(a, b); }
TFGRAFT_INLINE unsigned bits_of(float x) { return __float_as_uint(x); }
TFGRAFT_INLINE float from_bits(unsigned bits) { return __uint_as_float(bits); }

// Copies from global to shared memory. A thread commits those that it has started as a group, and may read them once
// it has awaited that group. Without `is_inside`, a copy reads nothing and writes zeros.

#if __CUDA_ARCH__ >= 800
template <int kBytes>
TFGRAFT_INLINE void copy_async(void* to, const void* from, bool is_inside) {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(to));
  const int bytes = is_inside ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes) : "memory");
  } else {
    static_assert(kBytes == 4);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from), "r"(bytes) : "memory");
  }
}
TFGRAFT_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kGroupsLeft>
TFGRAFT_INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kGroupsLeft) : "memory");
}
#else
template <int kBytes>
TFGRAFT_INLINE void copy_async(void* to, const void* from, bool is_inside) {
  if constexpr (kBytes == 16) {
    *static_cast<float4*>(to) = is_inside ? *static_cast<const float4*>(from) : float4{};
  } else {
    static_assert(kBytes == 4);
    *static_cast<float*>(to) = is_inside ? *static_cast<const float*>(from) : 0;
  }
}
TFGRAFT_INLINE void commit_copies() {}
template <int kGroupsLeft>
TFGRAFT_INLINE void await_copies() {}
#endif

// Tensor cores, from Ampere on. A pair has its first number in the low half.

TFGRAFT_INLINE unsigned to_tf32(float x) {
  unsigned rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
  return rounded;
}
TFGRAFT_INLINE unsigned to_float16_pair(float first, float second) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}
TFGRAFT_INLINE unsigned to_bfloat16_pair(float first, float second) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}
TFGRAFT_INLINE float widen_float16(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

// Each adds a product to 16 x 8 sums, and takes two words of each of the lane's operands. multiplier.cuh says which
// lane holds what. The whole warp must call these.
#define TFGRAFT_MMA(name, shape_and_types)                                                                      \
  TFGRAFT_INLINE void name(float* sums, const unsigned* upper, const unsigned* lower, const unsigned* column) { \
    asm volatile("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"   \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                   \
                 : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(column[0]), "r"(column[1])); \
  }
TFGRAFT_MMA(mma_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32")
TFGRAFT_MMA(mma_float16, "m16n8k16.row.col.f32.f16.f16.f32")
TFGRAFT_MMA(mma_bfloat16, "m16n8k16.row.col.f32.bf16.bf16.f32")

}  // namespace tfgraft::native::cuda
