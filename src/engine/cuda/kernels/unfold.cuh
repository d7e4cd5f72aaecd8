// Gives layer.cuh an operand in its type, with whole vectors of channels. An image with few channels also has the taps
// of a row laid side by side, so that little of a vector is padding. With 3 taps, 2 channels and a stride of 2:
//
//   aA bB cC dD eE   ->   aAbBcC00  cCdDeE00
#pragma once

#include "product_arguments.h"
#include "vectors.cuh"
#include "window.cuh"

namespace tfgraft::native::cuda {

/// A thread makes one vector.
template <class Stored, class Operand>
struct UnfoldKernel : KernelOf<UnfoldArguments> {
  static constexpr int kRun = kVectorBytes / sizeof(Operand);

  static TFGRAFT_INLINE void run(const Arguments& unfold) {
    if (grid_thread() >= unfold.count) return;
    const WindowSide& side = unfold.side;
    const int channels = unfold.channels.value;
    const auto [pixel, vector] = divide(grid_thread(), unfold.vectors_of_pixel);
    const auto [line, position] = divide(pixel, side.output);
    const Stored* const pixels = static_cast<const Stored*>(unfold.x) + (line * side.input * channels);
    Vector<float, kRun> numbers;
    TFGRAFT_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const auto [tap, channel] = divide((vector * kRun) + i, unfold.channels);
      const int source = tap < side.taps.value ? (position * side.stride) + (tap * side.dilation) - side.before : -1;
      numbers.at[i] = widened(is_within(side, source) ? pixels[(source * channels) + channel] : Stored{});
    }
    store_run(static_cast<Operand*>(unfold.result) + (grid_thread() * kRun), numbers, unfold.fault);
  }
};

}  // namespace tfgraft::native::cuda
