// Kernels on images that keep their channels apart: resizing, and the depthwise convolutions and pooling that
// patches.cuh does not take.
#pragma once

#include "layer_end.cuh"
#include "window.cuh"

namespace tfgraft::native::cuda {

/// The channels of one output pixel that this thread makes.
struct ThreadsChannels {
  TFGRAFT_INLINE ThreadsChannels(const ChannelwiseArguments& layer, int thread) {
    const auto [number, vector] = divide(thread, layer.vectors_of_pixel);
    pixel = output_pixel(layer.window, number);
    first = vector * kVectorFloats;
    count = layer.channels - first;
  }

  OutputPixel pixel;
  int first;
  /// It may be more than four.
  int count;
};

template <class Stored, class Result, class Activation>
struct DepthwiseKernel : KernelOf<ChannelwiseArguments> {
  /// For each of the thread's channels, the number of one input pixel that it is made from.
  static TFGRAFT_INLINE Floats sources(const Arguments& layer, const ThreadsChannels& own, const Stored* pixel) {
    if (layer.multiplier.value == 1) return load_floats(pixel + own.first, own.count);
    Floats numbers;
    TFGRAFT_UNROLL
    for (int i = 0; i < kVectorFloats; ++i)
      numbers.at[i] = i < own.count ? widened(pixel[divide(own.first + i, layer.multiplier).quotient]) : 0;
    return numbers;
  }

  static TFGRAFT_INLINE void run(const Arguments& layer) {
    if (grid_thread() >= layer.count) return;
    const ThreadsChannels own(layer, grid_thread());
    Floats sums{};
    for_each_tap(layer.window, own.pixel.corner, [&](int tap, int offset) {
      const Floats numbers = sources(layer, own, static_cast<const Stored*>(layer.x) + offset);
      const Floats weights = load_floats(layer.weights + (tap * layer.channels) + own.first, own.count);
      TFGRAFT_UNROLL
      for (int i = 0; i < kVectorFloats; ++i) sums.at[i] = fmaf(numbers.at[i], weights.at[i], sums.at[i]);
    });
    finish_layer<Activation, Result>(layer.end, own.pixel.result_offset + own.first, own.first, own.count, sums);
  }
};

/// The maximum of TensorFlow's pooling: it ignores a NaN, and is at least the lowest float.
struct PooledMax : op::Reduction<float> {
  static TFGRAFT_INLINE float identity() { return -kLargestFloat; }
  static TFGRAFT_INLINE float combine(float best, float other) { return larger(best, other); }
};

template <class Stored, class Result, class Reduction>
struct PoolKernel : KernelOf<ChannelwiseArguments> {
  static TFGRAFT_INLINE void run(const Arguments& pool) {
    if (grid_thread() >= pool.count) return;
    const ThreadsChannels own(pool, grid_thread());
    Floats totals;
    TFGRAFT_UNROLL
    for (float& total : totals.at) total = Reduction::identity();
    int terms = 0;
    for_each_tap(pool.window, own.pixel.corner, [&](int /*tap*/, int offset) {
      const Floats numbers = load_floats(static_cast<const Stored*>(pool.x) + offset + own.first, own.count);
      TFGRAFT_UNROLL
      for (int i = 0; i < kVectorFloats; ++i) totals.at[i] = Reduction::combine(totals.at[i], numbers.at[i]);
      ++terms;
    });
    TFGRAFT_UNROLL
    for (float& total : totals.at) total = Reduction::finish(total, terms);
    store_floats(static_cast<Result*>(pool.end.result) + own.pixel.result_offset + own.first, own.count, totals,
                 pool.end.fault);
  }
};

/// A thread makes four channels of one pixel.
template <class Stored, class Result>
struct ResizeKernel : KernelOf<ResizeArguments> {
  /// Where an output pixel lies on one side of the input: between two pixels, this far from the first.
  struct Sample {
    int first;
    int second;
    float share;
  };

  /// In float32 and in TensorFlow's order, since the rounding decides which pixel is picked.
  static TFGRAFT_INLINE Sample sample(const Arguments& resize, const ResizeSide& side, int pixel) {
    const auto inside = [&](float whole) { return clamped(static_cast<int>(whole), 0, side.input - 1); };
    const float half = resize.has_half_pixel_centres ? 0.5F : 0;
    float position = (static_cast<float>(pixel) + half) * side.scale;
    if (resize.picks_nearest) return {inside(resize.aligns_corners ? roundf(position) : floorf(position)), 0, 0};
    position -= half;
    return {inside(floorf(position)), inside(ceilf(position)), position - floorf(position)};
  }

  static TFGRAFT_INLINE Floats between(Floats a, const Floats& b, float share) {
    TFGRAFT_UNROLL
    for (int i = 0; i < kVectorFloats; ++i) a.at[i] += (b.at[i] - a.at[i]) * share;
    return a;
  }

  static TFGRAFT_INLINE void run(const Arguments& resize) {
    if (grid_thread() >= resize.count) return;
    const Division in_pixel = divide(grid_thread(), resize.vectors_of_pixel);
    const int channel = in_pixel.remainder * kVectorFloats;
    const int count = resize.channels - channel;
    const Division in_row = divide(in_pixel.quotient, resize.across.output);
    const Division in_image = divide(in_row.quotient, resize.down.output);
    const Sample across = sample(resize, resize.across, in_row.remainder);
    const Sample down = sample(resize, resize.down, in_image.remainder);
    const auto at = [&](int row, int column) {
      const int pixel = (((in_image.quotient * resize.down.input) + row) * resize.across.input) + column;
      return load_floats(static_cast<const Stored*>(resize.x) + ((pixel * resize.channels) + channel), count);
    };
    const auto along = [&](int row) { return between(at(row, across.first), at(row, across.second), across.share); };
    const Floats numbers = resize.picks_nearest ? at(down.first, across.first)
                                                : between(along(down.first), along(down.second), down.share);
    Result* const pixel = static_cast<Result*>(resize.result) + (in_pixel.quotient * resize.channels);
    store_floats(pixel + channel, count, numbers, resize.fault);
  }
};

}  // namespace tfgraft::native::cuda
