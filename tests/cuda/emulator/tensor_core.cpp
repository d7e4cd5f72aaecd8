#include "tensor_core.h"

#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "failure.h"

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

/// A word of an operand's 32 bytes in one of its lines. The hardware swizzles by the bits of the address.
unsigned word_of_line(const char* operand, int line, int word) {
  constexpr int kLineBytes = 128;
  const auto start = reinterpret_cast<uintptr_t>(operand);
  expect(start % kSwizzleBytes < kLineBytes && start % 32 == 0, "an operand of a warp group is not aligned");
  const uintptr_t plain = start + (line * kLineBytes) + (word * sizeof(unsigned));
  const uintptr_t swizzled = plain ^ (plain % kSwizzleBytes / kLineBytes * 16);
  return *reinterpret_cast<const unsigned*>(operand + (swizzled - start));
}

}  // namespace

void multiply_for_group(int warp, const std::array<GroupProduct, kLanes>& lanes) {
  const GroupProduct& product = lanes[0];
  unsigned a[kLanes][4];
  unsigned b[kLanes][2];
  for (int lane = 0; lane < kLanes; ++lane) {
    if (!product.adds) std::fill_n(lanes[lane].sums, product.columns / 2, 0);
    for (int i = 0; i < 4; ++i) {
      const int row = (16 * warp) + (i % 2 * 8) + (lane / 4);
      a[lane][i] = product.left ? word_of_line(product.left, row, (i / 2 * 4) + (lane % 4)) : lanes[lane].left_words[i];
    }
  }
  for (int column = 0; column < product.columns; column += 8) {
    std::array<MmaRegisters, kLanes> registers;
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < 2; ++i) b[lane][i] = word_of_line(product.right, column + (lane / 4), (4 * i) + (lane % 4));
      registers[lane] = {lanes[lane].sums + (column / 2), a[lane], b[lane]};
    }
    multiply_fragments(product.type, registers);
  }
}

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
