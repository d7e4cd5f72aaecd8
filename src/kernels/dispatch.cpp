#include <strings.h>

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/kernels.h"

namespace tfgraft::native {

namespace vnni {
void multiply_integers(const IntegerProduct& product);
void multiply_int16(const PanelProduct& product);
}  // namespace vnni
namespace dotprod {
void multiply_integers(const IntegerProduct& product);
}
namespace bf16 {
void round_row(const float* row, const Segment* segments, int64_t segment_count, uint16_t* out);
void multiply_pairs(const PanelProduct& product);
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

struct CpuFeatures {
  bool avx2 = false;
  bool avx512 = false;
  bool vnni = false;
  bool bfloat16 = false;
};

/// From CPUID itself: g++ 12's __builtin_cpu_supports finds nothing on a CPU whose vendor it does not know.
CpuFeatures cpu_features() {
  struct Leaf {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    Leaf(unsigned number, unsigned part) { __get_cpuid_count(number, part, &eax, &ebx, &ecx, &edx); }
  };
  const auto has_all = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  if (!has_all(Leaf(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return {};
  // The operating system must also save the wider registers.
  constexpr unsigned kSavesYmm = 0x6;
  constexpr unsigned kSavesZmm = 0xe6;
  unsigned saved = 0;
  asm("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  const Leaf extended(7, 0);
  CpuFeatures features{.avx2 = has_all(saved, kSavesYmm) && has_all(extended.ebx, bit_AVX2)};
  features.avx512 = features.avx2 && has_all(saved, kSavesZmm) &&
                    has_all(extended.ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
  features.vnni = features.avx512 && has_all(extended.ecx, bit_AVX512VNNI);
  features.bfloat16 = features.vnni && has_all(Leaf(7, 1).eax, bit_AVX512BF16);
  return features;
}

/// VNNI adds nothing but its products of integers. Some of the CPUs that have it multiply bfloat16 too.
Kernels with_vnni(Kernels kernels, bool has_bfloat16) {
  kernels.isa = "vnni";
  kernels.multiply_integers = vnni::multiply_integers;
  kernels.multiply_int16 = vnni::multiply_int16;
  kernels.gains_from_long_sums = false;
  if (has_bfloat16) {
    kernels.round_row = bf16::round_row;
    kernels.multiply_pairs = bf16::multiply_pairs;
  }
  return kernels;
}

}  // namespace
#else
namespace {

Kernels with_dot_products(Kernels kernels) {
  kernels.isa = "dotprod";
  kernels.multiply_integers = dotprod::multiply_integers;
  return kernels;
}

}  // namespace
#endif

std::span<const Kernels* const> available_kernels() {
  static const std::vector<const Kernels*> kAvailable = [] {
    std::vector<const Kernels*> all;
#ifdef __x86_64__
    const CpuFeatures has = cpu_features();
    static const Kernels kWithVnni = with_vnni(avx512::kKernels, has.bfloat16);
    if (has.vnni) all.push_back(&kWithVnni);
    if (has.avx512) all.push_back(&avx512::kKernels);
    if (has.avx2) all.push_back(&avx2::kKernels);
#else
    static const Kernels kWithDotProducts = with_dot_products(baseline::kKernels);
    if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) all.push_back(&kWithDotProducts);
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
  for (const char* isa : {"vnni", "avx512", "avx2", "dotprod", "baseline"}) {
    allowed |= strcasecmp(isa, cap) == 0;
    for (const Kernels* kernels : available_kernels()) {
      if (allowed && strcasecmp(kernels->isa, isa) == 0) return *kernels;
    }
  }
  throw std::invalid_argument("TFGRAFT_ISA is '" + std::string(cap) +
                              "', and not vnni, avx512, avx2, dotprod or baseline");
}

}  // namespace tfgraft::native
