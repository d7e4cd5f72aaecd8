// Depthwise convolutions and max pooling with the usual windows: square, small and not dilated. A thread makes four
// channels of a square patch of pixels, and loads each input pixel once for all of them. With 3 taps, a stride of 1 and
// a patch of 2, that is 16 loads and not 36.
#pragma once

#include "layer_end.cuh"
#include "window.cuh"

namespace tfgraft::native::cuda {

/// Holds a thread's weights.
template <int kTaps, class Activation>
class DepthwisePatch {
 public:
  TFGRAFT_INLINE DepthwisePatch(const ChannelwiseArguments& layer, int channel) {
    TFGRAFT_UNROLL
    for (int tap = 0; tap < kTaps * kTaps; ++tap)
      weights_[tap] = load_run<kVectorFloats>(layer.weights + ((tap * layer.channels) + channel));
  }

  static TFGRAFT_INLINE Floats start(const LayerEnd& end, int channel) {
    return end.bias ? load_run<kVectorFloats>(end.bias + channel) : Floats{};
  }
  TFGRAFT_INLINE float combine(float sum, float x, int tap, int i) const { return fmaf(x, weights_[tap].at[i], sum); }
  static TFGRAFT_INLINE Floats finish(const LayerEnd& end, const Floats& sums) {
    return activated(Activation{}, end, sums);
  }

 private:
  Floats weights_[kTaps * kTaps];
};

/// As in TensorFlow, it ignores a NaN, and is at least the lowest float.
struct MaxPoolPatch {
  TFGRAFT_INLINE MaxPoolPatch(const ChannelwiseArguments& /*pool*/, int /*channel*/) {}

  static TFGRAFT_INLINE Floats start(const LayerEnd& /*end*/, int /*channel*/) {
    return {{-kLargestFloat, -kLargestFloat, -kLargestFloat, -kLargestFloat}};
  }
  static TFGRAFT_INLINE float combine(float best, float x, int /*tap*/, int /*i*/) { return larger(best, x); }
  static TFGRAFT_INLINE Floats finish(const LayerEnd& /*end*/, const Floats& best) { return best; }
};

template <int kTaps, int kStride, int kPatch, class Stored, class Result, class Combiner>
struct PatchKernel : KernelOf<ChannelwiseArguments, kPatchThreads> {
  static constexpr bool kStartsEarly = true;
  /// Left to itself, the compiler saves registers by having loads wait for each other.
  static constexpr int kBlocksOfMultiprocessor = 2;
  /// The input pixels along each side of a patch.
  static constexpr int kReach = ((kPatch - 1) * kStride) + kTaps;
  using Totals = Floats[kPatch][kPatch];

  /// Gives one input pixel to each result whose window covers it.
  static TFGRAFT_INLINE void spread(const Combiner& combiner, const Floats& pixel, int y, int x, Totals& totals) {
    TFGRAFT_UNROLL
    for (int result = 0; result < kPatch * kPatch; ++result) {
      const int tap_down = y - (result / kPatch * kStride);
      const int tap_across = x - (result % kPatch * kStride);
      if (tap_down < 0 || tap_down >= kTaps || tap_across < 0 || tap_across >= kTaps) continue;
      Floats& total = totals[result / kPatch][result % kPatch];
      TFGRAFT_UNROLL
      for (int i = 0; i < kVectorFloats; ++i)
        total.at[i] = combiner.combine(total.at[i], pixel.at[i], (tap_down * kTaps) + tap_across, i);
    }
  }

  static TFGRAFT_INLINE void run(const Arguments& layer) {
    const WindowSide& down = layer.window.sides[1];
    const WindowSide& across = layer.window.sides[2];
    const auto [patch, vector] = divide(smaller(grid_thread(), layer.count - 1), layer.vectors_of_pixel);
    const auto [strip, patch_across] = divide(patch, layer.patches_across);
    const auto [image, patch_down] = divide(strip, layer.patches_down);
    const int channel = vector * kVectorFloats;
    const Combiner combiner(layer, channel);
    follow_previous_kernel();
    if (grid_thread() >= layer.count) return;

    const Stored* const input = static_cast<const Stored*>(layer.x) + ((image * layer.window.input_stride) + channel);
    const int top = (patch_down * kPatch * kStride) - down.before;
    const int left = (patch_across * kPatch * kStride) - across.before;
    const Floats start = Combiner::start(layer.end, channel);
    Totals totals;
    TFGRAFT_UNROLL
    for (int result = 0; result < kPatch * kPatch; ++result) totals[result / kPatch][result % kPatch] = start;
    TFGRAFT_UNROLL
    for (int y = 0; y < kReach; ++y) {
      TFGRAFT_UNROLL
      for (int x = 0; x < kReach; ++x) {
        // Outside the image it loads the first pixel, so that no branch stands between its loads.
        const bool is_inside = is_within(down, top + y) && is_within(across, left + x);
        const int offset = is_inside ? ((top + y) * down.input_stride) + ((left + x) * across.input_stride) : 0;
        Floats pixel = load_run<kVectorFloats>(input + offset);
        TFGRAFT_UNROLL
        for (float& number : pixel.at) number = is_inside ? number : layer.padding;
        spread(combiner, pixel, y, x, totals);
      }
    }

    Result* const results = static_cast<Result*>(layer.end.result) + ((image * layer.window.result_stride) + channel);
    TFGRAFT_UNROLL
    for (int result = 0; result < kPatch * kPatch; ++result) {
      const int y = (patch_down * kPatch) + (result / kPatch);
      const int x = (patch_across * kPatch) + (result % kPatch);
      const Floats numbers = Combiner::finish(layer.end, totals[result / kPatch][result % kPatch]);
      if (y < down.output.value && x < across.output.value)
        store_run(results + ((y * down.result_stride) + (x * across.result_stride)), numbers, layer.end.fault);
    }
  }
};

}  // namespace tfgraft::native::cuda
