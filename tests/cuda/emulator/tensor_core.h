// The mma.sync instructions, with the fragments that the PTX manual gives for m16n8k8 and m16n8k16.
#pragma once

#include <array>

#include "machine.h"

namespace tfgraft::emulator {

constexpr int kLanes = 32;

struct MmaRegisters {
  float* sums;
  const unsigned* a;
  const unsigned* b;
};

/// Like a tensor core, it ignores the bits that TF32 lacks, and rounds each sum towards zero.
void multiply_fragments(MmaType type, const std::array<MmaRegisters, kLanes>& lanes);

/// To the nearest, and a tie to the even neighbour.
unsigned to_16_bits(MmaType type, float x);
float widen_float16(unsigned bits);

}  // namespace tfgraft::emulator
