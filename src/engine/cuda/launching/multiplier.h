// The classes of kernels/multiplier.cuh.
#pragma once

#include <cstdint>

#include "program/type.h"

namespace tfgraft::native::cuda {

enum class Multiplier : uint8_t { PlainFloat32, SplitFloat32, Tf32, Float16, BFloat16 };

inline const char* name_of(Multiplier multiplier) {
  constexpr const char* kNames[] = {"PlainFloat32", "SplitFloat32", "Tf32", "Float16", "BFloat16"};
  return kNames[static_cast<size_t>(multiplier)];
}

/// The type in which its operands are stored.
inline Type operand_type_of(Multiplier multiplier) {
  if (multiplier == Multiplier::Float16) return Type::Float16;
  return multiplier == Multiplier::BFloat16 ? Type::BFloat16 : Type::Float32;
}

/// Of tiled weights.
inline int parts_of(Multiplier multiplier) { return multiplier == Multiplier::SplitFloat32 ? 2 : 1; }

}  // namespace tfgraft::native::cuda
