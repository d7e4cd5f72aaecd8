#include "tensor_core.h"

#include <immintrin.h>

#include <bit>
#include <cmath>
#include <cstdint>

namespace tfgraft::emulator {
namespace {

float towards_zero(double x) {
  constexpr uint64_t kBitsThatFloatLacks = (uint64_t{1} << 29U) - 1;
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<uint64_t>(x) & ~kBitsThatFloatLacks));
}

/// One of the numbers in a register, which holds one in TF32 and otherwise two.
float number_in(MmaType type, unsigned word, int which) {
  if (type == MmaType::Tf32) return std::bit_cast<float>(word & 0xffffe000U);
  const unsigned bits = which == 0 ? word & 0xffffU : word >> 16U;
  return type == MmaType::Float16 ? widen_float16(bits) : std::bit_cast<float>(bits << 16U);
}

template <int kNumbersOfWord>
void multiply(MmaType type, const std::array<MmaRegisters, kLanes>& lanes) {
  constexpr int kDepth = 8 * kNumbersOfWord;
  double a[16][kDepth];
  double b[kDepth][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const int group = lane / 4;
    for (int half = 0; half < 2; ++half) {
      for (int which = 0; which < kNumbersOfWord; ++which) {
        const int k = (((4 * half) + (lane % 4)) * kNumbersOfWord) + which;
        a[group][k] = number_in(type, lanes[lane].a[2 * half], which);
        a[group + 8][k] = number_in(type, lanes[lane].a[(2 * half) + 1], which);
        b[k][group] = number_in(type, lanes[lane].b[half], which);
      }
    }
  }
  for (int row = 0; row < 16; ++row) {
    double products[8] = {};
    for (int k = 0; k < kDepth; ++k) {
      for (int column = 0; column < 8; ++column) products[column] += a[row][k] * b[k][column];
    }
    for (int column = 0; column < 8; ++column) {
      float& sum = lanes[(row % 8 * 4) + (column / 2)].sums[(row / 8 * 2) + (column % 2)];
      sum = towards_zero(sum + products[column]);
    }
  }
}

}  // namespace

void multiply_fragments(MmaType type, const std::array<MmaRegisters, kLanes>& lanes) {
  return type == MmaType::Tf32 ? multiply<1>(type, lanes) : multiply<2>(type, lanes);
}

unsigned to_16_bits(MmaType type, float x) {
  if (type == MmaType::Float16) return _cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT);
  const auto bits = std::bit_cast<unsigned>(x);
  return std::isnan(x) ? 0x7fff : (bits + 0x7fff + ((bits >> 16U) & 1U)) >> 16U;
}

float widen_float16(unsigned bits) { return _cvtsh_ss(bits); }

}  // namespace tfgraft::emulator
