// The mma.sync and wgmma instructions, with the fragments that the PTX manual gives them.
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

/// The pattern of swizzled lines repeats after so many bytes of their addresses.
constexpr int kSwizzleBytes = 1024;

/// One warp's 16 rows of a wgmma instruction. `warp` is its place in the group.
void multiply_for_group(int warp, const std::array<GroupProduct, kLanes>& lanes);

/// To the nearest, and a tie to the even neighbour.
unsigned to_16_bits(MmaType type, float x);
float widen_float16(unsigned bits);

}  // namespace tfgraft::emulator
