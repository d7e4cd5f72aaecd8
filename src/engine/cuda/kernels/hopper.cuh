// What Hopper adds: barriers in shared memory, clusters of blocks, bulk copies, and the products of a warp group. The
// emulator replaces this file.
#pragma once

#include "ptx.cuh"

namespace tfgraft::native::cuda {

/// A barrier in shared memory. A phase ends once it has had its number of arrivals, and all the bytes that those have
/// announced. The next phase then begins.
struct Barrier {
  unsigned long long state;
};

TFGRAFT_INLINE void open_barrier(Barrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(&barrier)), "r"(arrivals) : "memory");
}
/// After opening barriers, and before the block or the cluster meets.
TFGRAFT_INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

TFGRAFT_INLINE void arrive(Barrier& barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(&barrier)) : "memory");
}
TFGRAFT_INLINE void arrive_and_expect(Barrier& barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)), "r"(bytes)
               : "memory");
}
/// The arrival counts once all that this thread has given to `copy_async` has landed.
TFGRAFT_INLINE void arrive_after_copies(Barrier& barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&barrier)) : "memory");
}

/// Waits for the end of a phase, which must be the present one or the one before. Phase -1 ends as the barrier opens.
/// The whole warp must call this.
TFGRAFT_INLINE void await_phase(Barrier& barrier, int phase) {
  asm volatile(
      "{ .reg .pred has_ended; again: mbarrier.try_wait.parity.shared.b64 has_ended, [%0], %1; "
      "@!has_ended bra again; }" ::"r"(shared_address(&barrier)),
      "r"(phase & 1)
      : "memory");
}

/// Copies whole vectors from global to shared memory, and counts their bytes at the barrier.
TFGRAFT_INLINE void copy_in_bulk(void* to, const void* from, int bytes, Barrier& barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   shared_address(to)),
               "l"(from), "r"(bytes), "r"(shared_address(&barrier))
               : "memory");
}
TFGRAFT_INLINE void prefetch_in_bulk(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

// Clusters.

/// It orders no memory, but for barriers that have been published.
TFGRAFT_INLINE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

TFGRAFT_INLINE unsigned address_in_block(int rank, const void* own) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(own)), "r"(rank));
  return address;
}

/// Stores 1 or 4 floats in a block of the cluster, and counts their bytes at its barrier. `to` and `barrier` are the
/// same places in this block.
template <int kCount>
TFGRAFT_INLINE void send(int rank, void* to, const float* x, Barrier& barrier) {
  const unsigned target = address_in_block(rank, to);
  const unsigned counter = address_in_block(rank, &barrier);
  if constexpr (kCount == 1) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %2, [%1];" ::"r"(target),
                 "r"(counter), "f"(x[0])
                 : "memory");
  } else {
    static_assert(kCount == 4);
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2,%3,%4,%5}, [%1];" ::"r"(target),
        "r"(counter), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3])
        : "memory");
  }
}

// A warp group may hand registers to the others of its block.

template <int kRegisters>
TFGRAFT_INLINE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
TFGRAFT_INLINE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// The products of a warp group, which run while its threads go on. Each takes 64 rows and 32 bytes of the depth. A lane
// holds its sums as in multiplier.cuh, four for every eight columns, and warp w has rows 16w to 16w + 15. An operand in
// shared memory is swizzled lines of 128 bytes. The whole group must call these.

/// Before a product reads what `copy_async` has written.
TFGRAFT_INLINE void show_copies_to_products() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
/// Before a product uses registers that the thread has written.
TFGRAFT_INLINE void show_registers_to_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TFGRAFT_INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kGroupsLeft>
TFGRAFT_INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kGroupsLeft) : "memory");
}
/// Keeps the compiler from moving a use of the sums across the functions above.
template <int kCount>
TFGRAFT_INLINE void pin_sums(float (&sums)[kCount]) {
  TFGRAFT_UNROLL
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

TFGRAFT_INLINE unsigned long long descriptor_of(const void* lines) {
  constexpr unsigned long long kSwizzledBy128Bytes = 1ULL << 62;
  constexpr unsigned long long kStrideOfEightLines = (1024ULL / 16) << 32;
  constexpr unsigned long long kUnusedStride = 1 << 16;
  return kSwizzledBy128Bytes | kStrideOfEightLines | kUnusedStride | ((shared_address(lines) & 0x3ffff) / 16);
}

// An instruction names each of its sums, so each number of columns needs a list of operands and a text.
#define TFGRAFT_4_SUMS(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define TFGRAFT_16_SUMS(i) TFGRAFT_4_SUMS(i), TFGRAFT_4_SUMS((i) + 4), TFGRAFT_4_SUMS((i) + 8), TFGRAFT_4_SUMS((i) + 12)
#define TFGRAFT_SUMS_32 TFGRAFT_16_SUMS(0)
#define TFGRAFT_SUMS_64 TFGRAFT_SUMS_32, TFGRAFT_16_SUMS(16)
#define TFGRAFT_SUMS_96 TFGRAFT_SUMS_64, TFGRAFT_16_SUMS(32)
#define TFGRAFT_SUMS_128 TFGRAFT_SUMS_96, TFGRAFT_16_SUMS(48)
#define TFGRAFT_TEXT_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define TFGRAFT_TEXT_64 TFGRAFT_TEXT_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define TFGRAFT_TEXT_96 TFGRAFT_TEXT_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define TFGRAFT_TEXT_128 TFGRAFT_TEXT_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define TFGRAFT_WGMMA(columns, types, adds, rest)                                                        \
  "{ .reg .pred adds; setp.ne.b32 adds, %" #adds ", 0; wgmma.mma_async.sync.aligned.m64n" #columns types \
  " {" TFGRAFT_TEXT_##columns "}, " rest "; }"

/// The six numbers are those of the operands that follow the sums. In TF32, `left` is the lane's four words in PTX's
/// order, and without `adds` the sums start from zero.
#define TFGRAFT_GROUP_PRODUCTS(columns, a, b, c, d, e, f)                                                        \
  TFGRAFT_INLINE void start_tf32_product(float(&sums)[(columns) / 2], const unsigned* left, const void* right,   \
                                         bool adds) {                                                            \
    asm volatile(                                                                                                \
        TFGRAFT_WGMMA(columns, "k8.f32.tf32.tf32", a, "{%" #c ",%" #d ",%" #e ",%" #f "}, %" #b ", adds, 1, 1")  \
        : TFGRAFT_SUMS_##columns                                                                                 \
        : "r"(adds ? 1 : 0), "l"(descriptor_of(right)), "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3])); \
  }                                                                                                              \
  template <bool kIsBFloat16>                                                                                    \
  TFGRAFT_INLINE void start_16_bit_product(float(&sums)[(columns) / 2], const void* left, const void* right) {   \
    if constexpr (kIsBFloat16) {                                                                                 \
      asm volatile(TFGRAFT_WGMMA(columns, "k16.f32.bf16.bf16", a, "%" #b ", %" #c ", adds, 1, 1, 0, 0")          \
                   : TFGRAFT_SUMS_##columns                                                                      \
                   : "r"(1), "l"(descriptor_of(left)), "l"(descriptor_of(right)));                               \
    } else {                                                                                                     \
      asm volatile(TFGRAFT_WGMMA(columns, "k16.f32.f16.f16", a, "%" #b ", %" #c ", adds, 1, 1, 0, 0")            \
                   : TFGRAFT_SUMS_##columns                                                                      \
                   : "r"(1), "l"(descriptor_of(left)), "l"(descriptor_of(right)));                               \
    }                                                                                                            \
  }
TFGRAFT_GROUP_PRODUCTS(32, 16, 17, 18, 19, 20, 21)
TFGRAFT_GROUP_PRODUCTS(64, 32, 33, 34, 35, 36, 37)
TFGRAFT_GROUP_PRODUCTS(96, 48, 49, 50, 51, 52, 53)
TFGRAFT_GROUP_PRODUCTS(128, 64, 65, 66, 67, 68, 69)

}  // namespace tfgraft::native::cuda
