#include "engine/cuda/launching/addressing.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

namespace tfgraft::native::cuda {

/// Granlund and Montgomery's method: with s = ceil(log2(d)), n / d is (n * m) >> (32 + s) for m = 2^(32 + s) / d + 1.
/// That m has 33 bits, so the kernel multiplies by its low 32 and adds n.
Divisor divisor_of(int64_t size) {
  const uint64_t value = std::max<int64_t>(size, 1);
  const auto shift = static_cast<unsigned>(std::bit_width(value - 1));
  const uint64_t multiplier = ((uint64_t{1} << (32 + shift)) / value) + 1;
  return {static_cast<int>(value), static_cast<unsigned>(multiplier), shift};
}

std::optional<Walk> walk_of(std::vector<Layout> layouts) {
  merge_axes(layouts);
  const int rank = layouts.front().rank();
  if (rank > kMostAxes) return std::nullopt;
  Walk walk{{rank}, std::vector<Strides>(layouts.size())};
  for (int axis = 0; axis < rank; ++axis) {
    walk.axes.sizes[axis] = divisor_of(layouts.front().sizes[rank - 1 - axis]);
    for (size_t i = 0; i < layouts.size(); ++i)
      walk.strides[i].along[axis] = to_int(layouts[i].strides[rank - 1 - axis]);
  }
  return walk;
}

int widest_word(std::initializer_list<int64_t> byte_counts) {
  int64_t word = kVectorBytes;
  for (const int64_t bytes : byte_counts) word = std::gcd(word, bytes);
  return to_int(word);
}

bool has_whole_runs(const Layout& layout, int64_t run) {
  if (layout.rank() == 0 || layout.strides.back() != 1) return false;
  int64_t common = std::gcd(layout.start, layout.sizes.back());
  for (int axis = 0; axis + 1 < layout.rank(); ++axis)
    common = layout.sizes[axis] > 1 ? std::gcd(common, layout.strides[axis]) : common;
  return common % run == 0;
}

WindowSide side_of(const WindowAxis& axis) {
  return {.input = to_int(axis.input),
          .output = divisor_of(axis.output),
          .taps = divisor_of(axis.window),
          .stride = to_int(axis.stride),
          .dilation = to_int(axis.dilation),
          .before = to_int(axis.before)};
}

bool fits_window(const WindowAxes& axes) {
  // So that a position in the padding fits 32 bits too.
  constexpr int64_t kFarthest = kMostElements / 4;
  int64_t taps = 1;
  return axes.size() <= kWindowSides && std::ranges::all_of(axes, [&](const WindowAxis& axis) {
           taps *= axis.window;
           return std::max({axis.reach(), std::abs(axis.before), axis.output * axis.stride, taps}) <= kFarthest;
         });
}

Window window_of(const WindowAxes& axes, const Layout& input, const Layout& result) {
  Window window{.input_stride = to_int(input.strides[0]), .result_stride = to_int(result.strides[0])};
  std::ranges::fill(window.sides, WindowSide{.input = 1, .output = divisor_of(1), .taps = divisor_of(1)});
  for (size_t i = 0; i < axes.size(); ++i) {
    WindowSide& side = window.sides[kWindowSides - axes.size() + i] = side_of(axes[i]);
    side.input_stride = to_int(input.strides[i + 1]);
    side.result_stride = to_int(result.strides[i + 1]);
  }
  return window;
}

}  // namespace tfgraft::native::cuda
