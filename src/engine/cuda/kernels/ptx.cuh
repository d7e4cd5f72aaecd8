// What the kernels need of every GPU, besides CUDA's mathematical functions. The emulator replaces this file and
// hopper.cuh.
#pragma once

#define TFGRAFT_INLINE __forceinline__
#define TFGRAFT_OUT_OF_LINE __noinline__
#define TFGRAFT_UNROLL _Pragma("unroll")
#define TFGRAFT_KEEP_LOOP _Pragma("unroll 1")

/// Makes a class that derives from KernelOf the module's entry point.
#define TFGRAFT_ENTRY(Kernel)                                                                     \
  extern "C" __global__ void __launch_bounds__(Kernel::kThreads, Kernel::kBlocksOfMultiprocessor) \
      tfgraft_kernel(const __grid_constant__ Kernel::Arguments arguments) {                       \
    tfgraft::native::cuda::enter<Kernel>(arguments);                                              \
  }

// The swizzled tiles of hopper.cuh need this alignment.
extern __shared__ __align__(1024) char tfgraft_shared_memory[];

namespace tfgraft::native::cuda {

/// The mask changes nothing, but the compiler then divides the index with a shift alone.
TFGRAFT_INLINE int thread_index() { return threadIdx.x & 1023; }
TFGRAFT_INLINE int block_index() { return blockIdx.x; }
TFGRAFT_INLINE char* shared_memory() { return tfgraft_shared_memory; }
TFGRAFT_INLINE void sync_block() { __syncthreads(); }
TFGRAFT_INLINE void sync_warp() { __syncwarp(); }
/// The word of another lane. The whole warp must call this.
TFGRAFT_INLINE unsigned shuffle(unsigned word, int lane) { return __shfl_sync(~0U, word, lane); }
/// A bit for each lane whose condition holds. The whole warp must call this.
TFGRAFT_INLINE unsigned lanes_where(bool condition) { return __ballot_sync(~0U, condition); }
TFGRAFT_INLINE int lowest_set_bit(unsigned word) { return __ffs(word) - 1; }

TFGRAFT_INLINE unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

/// From Hopper on, a kernel may start while the one before it runs. This waits until that has ended, and then lets the
/// next one start. Until then a thread may read only weights, and write only shared memory.
TFGRAFT_INLINE void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Brings a line to the L2 cache. It reads nothing, so the line may still be written.
TFGRAFT_INLINE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

TFGRAFT_INLINE unsigned multiply_high(unsigned a, unsigned b) { return __umulhi(a, b); }
TFGRAFT_INLINE unsigned bits_of(float x) { return __float_as_uint(x); }
TFGRAFT_INLINE float from_bits(unsigned bits) { return __uint_as_float(bits); }

// Each is one instruction, and within 2 units of the last place.
TFGRAFT_INLINE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
TFGRAFT_INLINE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// A NaN stays one.
TFGRAFT_INLINE float quick_clamp(float x, float low, float high) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(x), "f"(low));
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(x), "f"(high));
  return x;
#else
  return x == x ? fminf(fmaxf(x, low), high) : x;
#endif
}

// Copies from global to shared memory. A thread commits those that it has started as a group, and may read them once
// it has awaited that group. Without `is_inside`, a copy reads nothing and writes zeros.

#if __CUDA_ARCH__ >= 800
template <int kBytes>
TFGRAFT_INLINE void copy_async(void* to, const void* from, bool is_inside) {
  const unsigned address = shared_address(to);
  const int bytes = is_inside ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(address), "l"(from), "r"(bytes), "n"(kBytes)
                 : "memory");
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

/// Loads four blocks of 8 lines of 16 bytes from shared memory. Lane 8b + i gives the address of line i of block b, and
/// lane 4g + q gets word q of line g of each block. A block that is transposed holds 16-bit numbers. The whole warp
/// must call this.
template <bool kIsTransposed>
TFGRAFT_INLINE void load_blocks(unsigned* words, const void* line) {
#define TFGRAFT_LDMATRIX(form)                                                         \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])        \
               : "r"(shared_address(line))                                             \
               : "memory")
  if constexpr (kIsTransposed) {
    TFGRAFT_LDMATRIX(".trans");
  } else {
    TFGRAFT_LDMATRIX("");
  }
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
