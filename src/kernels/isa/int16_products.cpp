// Products of pairs of 16-bit integers, which x86 multiplies twice as fast as floats. program/narrow_weights.h says why
// their sums fit 32 bits.
#include "kernels/isa/byte_products.h"
#include "kernels/isa/tiles.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

struct Int16Step {
  static constexpr bool kSumsIntegers = true;
  /// AVX2 needs a register for the products before they are added.
  static constexpr int rows(int vectors) { return kLanes == 8 && vectors == 3 ? 3 : tile_rows(vectors); }
  TFGRAFT_INLINE static Vector repeat(const float* pair) { return broadcast_bits(pair); }

  TFGRAFT_INLINE static void add(Vector& sum, Vector a, Vector b) {
    Vector total = sum;
#if defined(__AVX512VNNI__)
    asm("vpdpwssd %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
#elif defined(__AVX2__)
    Vector products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(total), "=&v"(products) : "v"(a), "v"(b));
#else
    // Unsigned, so that weights that break their limit give wrong numbers, and nothing worse.
    const IntVector products = multiply_shorts(reinterpret_cast<ShortVector>(a), reinterpret_cast<ShortVector>(b));
    total = reinterpret_cast<Vector>(reinterpret_cast<BitVector>(total) + reinterpret_cast<BitVector>(products));
#endif
    sum = total;
  }
};

}  // namespace

void multiply_int16(const PanelProduct& product) { multiply_panel<Int16Step>(product); }

}  // namespace tfgraft::native::TFGRAFT_ISA
