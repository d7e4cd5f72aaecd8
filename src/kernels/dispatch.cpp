#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/kernels.h"

namespace tfgraft::native {

namespace vnni {
void multiply_integers(const IntegerProduct& product);
}
namespace bf16 {
void round_row(const float* row, const Segment* segments, int64_t segment_count, uint16_t* out);
void multiply(const PanelProduct& product);
}  // namespace bf16
namespace avx512 {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace baseline {
extern const Kernels kKernels;
}

#ifdef __x86_64__
namespace {

/// VNNI adds nothing but its products of bytes. Some of the CPUs that have it multiply bfloat16 too.
Kernels with_vnni(Kernels kernels) {
  kernels.isa = "vnni";
  kernels.multiply_integers = vnni::multiply_integers;
  kernels.gains_from_long_sums = false;
  if (__builtin_cpu_supports("avx512bf16")) {
    kernels.round_row = bf16::round_row;
    kernels.multiply_pairs = bf16::multiply;
  }
  return kernels;
}

}  // namespace
#endif

std::span<const Kernels* const> available_kernels() {
  static const std::vector<const Kernels*> kAvailable = [] {
    std::vector<const Kernels*> all;
#ifdef __x86_64__
    const bool has_avx2 =
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
    const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    static const Kernels kWithVnni = with_vnni(avx512::kKernels);
    if (has_avx2 && has_avx512 && __builtin_cpu_supports("avx512vnni")) all.push_back(&kWithVnni);
    if (has_avx2 && has_avx512) all.push_back(&avx512::kKernels);
    if (has_avx2) all.push_back(&avx2::kKernels);
#endif
    all.push_back(&baseline::kKernels);
    return all;
  }();
  return kAvailable;
}

const Kernels& best_kernels() {
  const char* cap = std::getenv("TFGRAFT_ISA");
  if (!cap || *cap == '\0') return *available_kernels().front();
  bool allowed = false;
  for (const char* isa : {"vnni", "avx512", "avx2", "baseline"}) {
    allowed |= strcasecmp(isa, cap) == 0;
    for (const Kernels* kernels : available_kernels()) {
      if (allowed && strcasecmp(kernels->isa, isa) == 0) return *kernels;
    }
  }
  throw std::invalid_argument("TFGRAFT_ISA is '" + std::string(cap) + "', and not vnni, avx512, avx2 or baseline");
}

}  // namespace tfgraft::native
