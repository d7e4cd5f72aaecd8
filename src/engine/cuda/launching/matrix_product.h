// Calls of the product kernel.
#pragma once

#include <cstdint>

#include "engine/cuda/launching/layer_output.h"

namespace tfgraft::native::cuda {

/// The classes of kernels/multiplier.cuh.
enum class Multiplier : uint8_t { PlainFloat32, SplitFloat32, Tf32, Float16, BFloat16 };
const char* name_of(Multiplier multiplier);

/// A GPU before Ampere multiplies float32, whatever the arithmetic allows.
Multiplier multiplier_for(const Arithmetic& arithmetic, const GpuTraits& gpu);

/// Whether weights of these sizes can still be counted in 32 bits once they are packed.
bool fits_packed(int64_t columns, int64_t depth);

/// Multiplies each pixel's window by constant weights.
struct WindowProduct {
  /// [images, a size for each axis..., groups * channels]
  View x;
  /// [groups, columns, taps along each axis..., channels], as a strided view of a constant.
  View weights;
  WindowAxes axes;
  Arithmetic arithmetic;
  /// Its result is [images, a size for each axis..., groups * columns], and may be strided.
  LayerOutput output;
};
void add_product(const WindowProduct& product, Builder& builder);

}  // namespace tfgraft::native::cuda
