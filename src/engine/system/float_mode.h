#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace tfgraft::native {

/// Makes this thread read and write subnormal numbers as zero, as TensorFlow's threads do.
class ScopedFlushToZero {
 public:
  ScopedFlushToZero() { set_mode(callers_ | kFlushes); }
  ScopedFlushToZero(const ScopedFlushToZero&) = delete;
  ScopedFlushToZero& operator=(const ScopedFlushToZero&) = delete;
  ~ScopedFlushToZero() { set_mode(callers_); }

 private:
#ifdef __x86_64__
  static constexpr uint64_t kFlushes = _MM_DENORMALS_ZERO_ON | _MM_FLUSH_ZERO_ON;
  static uint64_t mode() { return _mm_getcsr(); }
  static void set_mode(uint64_t bits) { _mm_setcsr(bits); }
#else
  /// The FZ bit of aarch64's FPCR.
  static constexpr uint64_t kFlushes = 1U << 24U;
  static uint64_t mode() {
    uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_mode(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#endif

  uint64_t callers_ = mode();
};

}  // namespace tfgraft::native
