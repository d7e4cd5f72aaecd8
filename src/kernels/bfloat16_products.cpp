// Products of pairs of bfloat16 numbers. This is built only for AVX512-BF16.
#include "kernels/isa/tiles.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

struct BFloat16Step {
  static constexpr bool kSumsIntegers = false;
  static constexpr int rows(int vectors) { return tile_rows(vectors); }
  TFGRAFT_INLINE static Vector repeat(const float* pair) { return broadcast_bits(pair); }
  TFGRAFT_INLINE static void add(Vector& sum, Vector a, Vector b) {
    Vector in_register = sum;
    asm("vdpbf16ps %2, %1, %0" : "+v"(in_register) : "v"(a), "v"(b));
    sum = in_register;
  }
};

}  // namespace

void multiply_pairs(const PanelProduct& product) { multiply_panel<BFloat16Step>(product); }

void round_row(const float* row, const Segment* segments, int64_t segment_count, uint16_t* out) {
  for (const Segment* segment = segments; segment < segments + segment_count; ++segment) {
    const float* in = row + segment->offset;
    int64_t rest = segment->length;
    for (; rest >= 2 * kLanes; rest -= 2 * kLanes, in += 2 * kLanes, out += 2 * kLanes)
      _mm512_storeu_si512(out, reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(load(in + kLanes), load(in))));
    while (rest > 0) {
      const int64_t lanes = smaller(rest, kLanes);
      _mm256_mask_storeu_epi16(out, (1U << lanes) - 1, reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(load(in, lanes))));
      rest -= lanes;
      in += lanes;
      out += lanes;
    }
  }
}

}  // namespace tfgraft::native::TFGRAFT_ISA
