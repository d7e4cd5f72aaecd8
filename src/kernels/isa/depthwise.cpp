// Each channel has a window of its own, so a vector is a run of channels. For the usual windows, a tile is a row of
// neighbouring pixels, and each input is loaded once for all that see it. With a window of 3,
//
//   sums[0] += w0 x0 + w1 x1 + w2 x2
//   sums[1] +=         w0 x1 + w1 x2 + w2 x3
//   sums[2] +=                 w0 x2 + w1 x3 + w2 x4
//
// Other windows take one pixel at a time.
#include "kernels/isa/vector.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

/// Images are often a multiple of 7 wide. The narrow tile finishes the rows that are not.
constexpr int kWideTile = 7;
constexpr int kNarrowTile = 4;
/// Output rows whose inputs are used from the first cache before a tile moves on to the next channels.
constexpr int64_t kRowsAtOnce = 4;

/// The taps of this output's window that lie inside the image.
TFGRAFT_INLINE Range taps_inside(const WindowAxis& axis, int64_t output) {
  const int64_t start = (output * axis.stride) - axis.before;
  Range taps{0, axis.window};
  while (taps.begin < taps.end && start + (taps.begin * axis.dilation) < 0) ++taps.begin;
  while (taps.begin < taps.end && start + ((taps.end - 1) * axis.dilation) >= axis.input) --taps.end;
  return taps;
}

/// An output row, and the part of its windows that lies inside the image.
struct OutputRow {
  const float* input;
  const float* weights;
  int64_t window_rows;
  float* out;
};

TFGRAFT_INLINE OutputRow output_row(const DepthwiseBand& band, int64_t y) {
  const Range taps = taps_inside(band.down, y);
  const int64_t top = (y * band.down.stride) - band.down.before + (taps.begin * band.down.dilation);
  return {band.image + (top * band.across.input * band.all_channels),
          band.weights + (taps.begin * band.across.window * band.all_channels), taps.end - taps.begin,
          band.out + (y * band.across.output * band.all_channels)};
}

TFGRAFT_INLINE Vector bias_of(const DepthwiseBand& band, int64_t channel, int64_t lanes) {
  return band.bias ? load(band.bias + channel, lanes) : Vector{};
}

/// The inputs of a tile that lie inside the image.
struct TileInputs {
  /// Between pixels.
  int64_t step;
  Range inside;
};

template <int Window, int Stride, int Pixels, bool IsAtEdge>
TFGRAFT_INLINE void add_window_row(Vector* sums, const float* input, const float* weights, TileInputs inputs) {
  Vector taps[Window];
  TFGRAFT_UNROLL
  for (int tap = 0; tap < Window; ++tap) taps[tap] = load(weights + (tap * inputs.step));
  TFGRAFT_UNROLL
  for (int i = 0; i < ((Pixels - 1) * Stride) + Window; ++i, input += inputs.step) {
    if (IsAtEdge && (i < inputs.inside.begin || i >= inputs.inside.end)) continue;
    const Vector number = load(input);
    TFGRAFT_UNROLL
    for (int tap = 0; tap < Window; ++tap) {
      const int start = i - tap;
      if (start >= 0 && start % Stride == 0 && start / Stride < Pixels)
        accumulate(sums[start / Stride], number, taps[tap]);
    }
  }
}

template <int Window, int Stride, int Pixels, bool IsAtEdge>
void convolve_tiles(const DepthwiseBand& given, const OutputRow* rows, int64_t row_count, int64_t x) {
  // A copy, which no store can change, stays in registers.
  const DepthwiseBand band = given;
  const int64_t left = (x * Stride) - band.across.before;
  const int64_t step = band.all_channels;
  const TileInputs inputs{step, {-left, band.across.input - left}};
  const int64_t row_step = band.down.dilation * band.across.input * step;
  for (int64_t next = band.channels.begin; next < band.channels.end; next += kLanes) {
    // The last vector may overlap the one before.
    const int64_t channel = smaller(next, band.channels.end - kLanes);
    const Vector bias = bias_of(band, channel, kLanes);
    for (const OutputRow* row = rows; row < rows + row_count; ++row) {
      Vector sums[Pixels];
      TFGRAFT_UNROLL
      for (Vector& sum : sums) sum = Vector{};
      for (int64_t y = 0; y < row->window_rows; ++y) {
        add_window_row<Window, Stride, Pixels, IsAtEdge>(sums, row->input + ((y * row_step) + (left * step) + channel),
                                                         row->weights + (y * Window * step) + channel, inputs);
      }
      float* out = row->out + (x * step) + channel;
      TFGRAFT_UNROLL
      for (int i = 0; i < Pixels; ++i, out += step) store(out, clamped(sums[i] + bias, band.clamp));
    }
  }
}

template <int Window, int Stride, int Pixels>
void convolve_columns(const DepthwiseBand& band, const OutputRow* rows, int64_t row_count, int64_t next) {
  // The last tile may overlap the one before.
  const int64_t x = smaller(next, band.across.output - Pixels);
  if (taps_inside(band.across, x).begin == 0 && taps_inside(band.across, x + Pixels - 1).end == Window)
    return convolve_tiles<Window, Stride, Pixels, false>(band, rows, row_count, x);
  convolve_tiles<Window, Stride, Pixels, true>(band, rows, row_count, x);
}

template <int Window, int Stride>
void convolve_usual(const DepthwiseBand& band) {
  const int64_t width = band.across.output;
  for (int64_t y = band.rows.begin; y < band.rows.end; y += kRowsAtOnce) {
    const int64_t count = smaller(kRowsAtOnce, band.rows.end - y);
    OutputRow rows[kRowsAtOnce];
    for (int64_t i = 0; i < count; ++i) rows[i] = output_row(band, y + i);
    int64_t x = 0;
    for (; width >= kWideTile && width - x > kNarrowTile; x += kWideTile)
      convolve_columns<Window, Stride, kWideTile>(band, rows, count, x);
    for (; x < width; x += kNarrowTile) convolve_columns<Window, Stride, kNarrowTile>(band, rows, count, x);
  }
}

/// `lanes` says how much of each vector is in use.
template <int Vectors>
TFGRAFT_INLINE void convolve_pixel(const DepthwiseBand& band, const OutputRow& row, int64_t x, Range taps,
                                   int64_t channel, int64_t lanes) {
  const WindowAxis& across = band.across;
  Vector sums[Vectors] = {};
  for (int64_t y = 0; y < row.window_rows; ++y) {
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const int64_t pixel =
          (y * band.down.dilation * across.input) + (x * across.stride) - across.before + (tap * across.dilation);
      const float* input = row.input + (pixel * band.all_channels) + channel;
      const float* weights = row.weights + (((y * across.window) + tap) * band.all_channels) + channel;
      TFGRAFT_UNROLL
      for (int j = 0; j < Vectors; ++j)
        sums[j] = multiply_add(load(input + (j * kLanes), lanes), load(weights + (j * kLanes), lanes), sums[j]);
    }
  }
  TFGRAFT_UNROLL
  for (int j = 0; j < Vectors; ++j) {
    const int64_t at = channel + (j * kLanes);
    store(row.out + (x * band.all_channels) + at, clamped(sums[j] + bias_of(band, at, lanes), band.clamp), lanes);
  }
}

void convolve_any(const DepthwiseBand& given) {
  constexpr int kVectors = 4;
  const DepthwiseBand band = given;
  for (int64_t y = band.rows.begin; y < band.rows.end; ++y) {
    const OutputRow row = output_row(band, y);
    for (int64_t x = 0; x < band.across.output; ++x) {
      const Range taps = taps_inside(band.across, x);
      int64_t channel = band.channels.begin;
      for (; channel + (kVectors * kLanes) <= band.channels.end; channel += kVectors * kLanes)
        convolve_pixel<kVectors>(band, row, x, taps, channel, kLanes);
      for (; channel < band.channels.end; channel += kLanes)
        convolve_pixel<1>(band, row, x, taps, channel, smaller(kLanes, band.channels.end - channel));
    }
  }
}

}  // namespace

void depthwise(const DepthwiseBand& band) {
  const WindowAxis& across = band.across;
  if (across.dilation == 1 && across.output >= kNarrowTile && band.channels.end - band.channels.begin >= kLanes) {
    if (across.window == 3 && across.stride == 1) return convolve_usual<3, 1>(band);
    if (across.window == 3 && across.stride == 2) return convolve_usual<3, 2>(band);
    if (across.window == 5 && across.stride == 1) return convolve_usual<5, 1>(band);
    if (across.window == 5 && across.stride == 2) return convolve_usual<5, 2>(band);
    if (across.window == 7 && across.stride == 1) return convolve_usual<7, 1>(band);
  }
  convolve_any(band);
}

}  // namespace tfgraft::native::TFGRAFT_ISA
