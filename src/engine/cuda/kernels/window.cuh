// Where a sliding window reads and writes.
#pragma once

#include "basics.cuh"

namespace tfgraft::native::cuda {

/// Where the window of one output pixel starts in the input. It may start in the padding.
struct alignas(kVectorBytes) Corner {
  int image_offset;
  int along[kWindowSides];
};

/// A tap's distance from the corner.
struct Tap {
  int along[kWindowSides];
};

struct OutputPixel {
  Corner corner;
  int result_offset;
};

/// `number` counts the output pixels of all images.
TFGRAFT_INLINE OutputPixel output_pixel(const Window& window, int number) {
  OutputPixel pixel{};
  TFGRAFT_UNROLL
  for (int i = kWindowSides - 1; i >= 0; --i) {
    const WindowSide& side = window.sides[i];
    const auto [rest, position] = divide(number, side.output);
    pixel.corner.along[i] = (position * side.stride) - side.before;
    pixel.result_offset += position * side.result_stride;
    number = rest;
  }
  pixel.corner.image_offset = number * window.input_stride;
  pixel.result_offset += number * window.result_stride;
  return pixel;
}

TFGRAFT_INLINE Tap tap_of(const Window& window, int number) {
  Tap tap;
  TFGRAFT_UNROLL
  for (int i = kWindowSides - 1; i >= 0; --i) {
    const auto [rest, position] = divide(number, window.sides[i].taps);
    tap.along[i] = position * window.sides[i].dilation;
    number = rest;
  }
  return tap;
}

/// No window reaches an image from here.
constexpr int kFarOutside = -(1 << 30);

/// As unsigned, a position before the image lies past its end.
TFGRAFT_INLINE bool is_within(const WindowSide& side, int position) {
  return static_cast<unsigned>(position) < static_cast<unsigned>(side.input);
}

TFGRAFT_INLINE bool is_inside(const Window& window, const Corner& corner, const Tap& tap) {
  bool is_inside = true;
  TFGRAFT_UNROLL
  for (int i = 0; i < kWindowSides; ++i) is_inside &= is_within(window.sides[i], corner.along[i] + tap.along[i]);
  return is_inside;
}

/// For a tap that is inside the image.
TFGRAFT_INLINE int input_offset(const Window& window, const Corner& corner, const Tap& tap) {
  int offset = corner.image_offset;
  TFGRAFT_UNROLL
  for (int i = 0; i < kWindowSides; ++i) offset += (corner.along[i] + tap.along[i]) * window.sides[i].input_stride;
  return offset;
}

/// Calls `visit(number of the tap, its offset in the input)` for the taps that are inside the image.
template <class Visit>
TFGRAFT_INLINE void for_each_tap(const Window& window, const Corner& corner, Visit visit) {
  const WindowSide* const sides = window.sides;
  int number = 0;
  for (int deep = 0; deep < sides[0].taps.value; ++deep) {
    for (int down = 0; down < sides[1].taps.value; ++down) {
      for (int across = 0; across < sides[2].taps.value; ++across, ++number) {
        const Tap tap{{deep * sides[0].dilation, down * sides[1].dilation, across * sides[2].dilation}};
        if (is_inside(window, corner, tap)) visit(number, input_offset(window, corner, tap));
      }
    }
  }
}

}  // namespace tfgraft::native::cuda
