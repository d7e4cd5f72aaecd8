// The transforms of one tile of a Winograd convolution. A vector is a run of channels.
#include "kernels/isa/vector.h"
#include "kernels/winograd_matrices.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

using Matrix = float[kMostWinogradPoints][kMostWinogradPoints];

/// out = matrix * in. The loops unroll, so a 0 in the matrix costs nothing, and a 1 or a -1 no product.
template <int Rows, int Columns>
TFGRAFT_INLINE void apply(const Matrix& matrix, const Vector (&in)[Columns], Vector (&out)[Rows]) {
  TFGRAFT_UNROLL
  for (int i = 0; i < Rows; ++i) {
    // Adding to -0 changes no number, so the compiler drops it.
    Vector sum = broadcast(-0.F);
    TFGRAFT_UNROLL
    for (int j = 0; j < Columns; ++j) {
      const float factor = matrix[i][j];
      if (factor == 1 || factor == -1) {
        sum = factor > 0 ? sum + in[j] : sum - in[j];
      } else if (factor != 0) {
        sum = multiply_add(in[j], broadcast(factor), sum);
      }
    }
    out[i] = sum;
  }
}

/// Calls `write(y, x, vector)` for each element of matrix * square * transposed matrix, where `read(y, x)` is the
/// square.
template <int Rows, int Columns>
TFGRAFT_INLINE void apply_both_ways(const Matrix& matrix, auto read, auto write) {
  Vector halfway[Rows][Columns];
  TFGRAFT_UNROLL
  for (int x = 0; x < Columns; ++x) {
    Vector column[Columns];
    Vector changed[Rows];
    TFGRAFT_UNROLL
    for (int y = 0; y < Columns; ++y) column[y] = read(y, x);
    apply(matrix, column, changed);
    TFGRAFT_UNROLL
    for (int y = 0; y < Rows; ++y) halfway[y][x] = changed[y];
  }
  TFGRAFT_UNROLL
  for (int y = 0; y < Rows; ++y) {
    Vector row[Rows];
    apply(matrix, halfway[y], row);
    TFGRAFT_UNROLL
    for (int x = 0; x < Rows; ++x) write(y, x, row[x]);
  }
}

/// The same for a tile of either kind.
template <int Rows, int Columns, bool IsSquare>
TFGRAFT_INLINE void apply_to_tile(const Matrix& matrix, auto read, auto write) {
  if constexpr (IsSquare) {
    apply_both_ways<Rows, Columns>(matrix, read, write);
  } else {
    Vector line[Columns];
    Vector changed[Rows];
    TFGRAFT_UNROLL
    for (int x = 0; x < Columns; ++x) line[x] = read(0, x);
    apply(matrix, line, changed);
    TFGRAFT_UNROLL
    for (int x = 0; x < Rows; ++x) write(0, x, changed[x]);
  }
}

/// Where each pixel of the tile starts in the image, or -1 if it lies outside.
template <int Height, int Width>
TFGRAFT_INLINE void find_pixels(const WinogradTile& tile, int64_t (&offsets)[Height][Width]) {
  for (int64_t i = 0; i < Height; ++i) {
    for (int64_t j = 0; j < Width; ++j) {
      const int64_t y = tile.down.first + (i * tile.down.dilation);
      const int64_t x = tile.across.first + (j * tile.across.dilation);
      const bool is_inside = y >= 0 && y < tile.down.size && x >= 0 && x < tile.across.size;
      offsets[i][j] = is_inside ? (y * tile.down.stride) + (x * tile.across.stride) : -1;
    }
  }
}

/// Calls `visit(first channel, lanes in use)`. Whole vectors get a loop of their own, which has no masks.
TFGRAFT_INLINE void for_each_vector(int64_t channels, auto visit) {
  int64_t channel = 0;
  for (; channel + kLanes <= channels; channel += kLanes) visit(channel, kLanes);
  if (channel < channels) visit(channel, channels - channel);
}

// The transforms give each output an error in proportion to the whole tile. That is harmless only if its own window
// holds a fair share of the tile's energy, which is the sum of the squares of the inputs. With this share, the window's
// numbers are about a thirtieth of the others.
constexpr float kLeastShareOfEnergy = 1.F / 4096;
/// Outside these, squares vanish or overflow.
constexpr float kLeastEnergy = 1e-25F;
constexpr float kMostEnergy = 1e30F;

/// For the few tiles that the quick test leaves in doubt, as at the edge of a blank region.
template <int Height, int Width>
bool has_fair_windows(const WinogradTile& tile, const float* image, const int64_t (&offsets)[Height][Width],
                      float energy) {
  float pixels[Height][Width] = {};
  IntVector are_nonzero{};
  for (int y = 0; y < Height; ++y) {
    for (int x = 0; x < Width; ++x) {
      if (offsets[y][x] < 0) continue;
      Vector squares{};
      for_each_vector(tile.channels, [&](int64_t channel, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
        const Vector pixel = load(image + offsets[y][x] + channel, lanes);
        squares = multiply_add(pixel, pixel, squares);
        are_nonzero |= pixel != 0;
      });
      pixels[y][x] = sum_of_lanes(squares);
    }
  }
  // A tile of zeros gives zeros.
  if (energy < kLeastEnergy) return sum_of_lanes(__builtin_convertvector(are_nonzero, Vector)) == 0;
  const int taps = kWinogradForms[tile.form].taps;
  for (int top = 0; top < tile.outputs_down; ++top) {
    for (int left = 0; left < tile.outputs_across; ++left) {
      float window = 0;
      for (int y = top; y < smaller(top + taps, Height); ++y) {
        for (int x = left; x < left + taps; ++x) window += pixels[y][x];
      }
      if (window < kLeastShareOfEnergy * energy) return false;
    }
  }
  return true;
}

/// The quick test needs the energy only of the middle pixels, since each window holds one of them. Along one axis of
/// F(4, 3), the windows are the pixels 0-2, 1-3, 2-4 and 3-5, so 2 and 3 serve for all.
template <class Form>
bool transform_input(const WinogradTile tile, const float* image, float* transformed) {
  constexpr int kSide = Form::kPoints;
  constexpr int kFirstMiddle = (kSide - 1) / 2;
  constexpr int kMiddles = Form::kOutputs > Form::kTaps ? 2 : 1;
  constexpr int kMiddleRows = Form::kIsSquare ? kMiddles : 1;
  static_assert(kFirstMiddle < Form::kTaps && kFirstMiddle + kMiddles >= Form::kOutputs);
  int64_t offsets[Form::kIsSquare ? kSide : 1][kSide];
  find_pixels(tile, offsets);
  Vector middles[kMiddleRows][kMiddles] = {};
  // Two, or each sum would wait for the last.
  Vector others[2] = {};
  for_each_vector(tile.channels, [&](int64_t channel, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
    const auto read = [&](int y, int x) TFGRAFT_INLINE_LAMBDA {
      const Vector pixel = offsets[y][x] < 0 ? Vector{} : load(image + offsets[y][x] + channel, lanes);
      const int row = Form::kIsSquare ? y - kFirstMiddle : 0;
      const int column = x - kFirstMiddle;
      if (row >= 0 && row < kMiddleRows && column >= 0 && column < kMiddles) {
        middles[row][column] = multiply_add(pixel, pixel, middles[row][column]);
      } else {
        others[(x + y) % 2] = multiply_add(pixel, pixel, others[(x + y) % 2]);
      }
      return pixel;
    };
    const auto write = [&](int y, int x, Vector point) TFGRAFT_INLINE_LAMBDA {
      store(transformed + (((y * kSide) + x) * tile.point_stride) + channel, point, lanes);
    };
    apply_to_tile<kSide, kSide, Form::kIsSquare>(Form::kMatrices.input, read, write);
  });
  float energy = sum_of_lanes(others[0] + others[1]);
  float least_middle = INFINITY;
  TFGRAFT_UNROLL
  for (int i = 0; i < kMiddleRows * kMiddles; ++i) {
    const float middle = sum_of_lanes(middles[i / kMiddles][i % kMiddles]);
    energy += middle;
    least_middle = middle < least_middle ? middle : least_middle;
  }
  if (!(energy < kMostEnergy)) return false;
  return (energy >= kLeastEnergy && least_middle >= kLeastShareOfEnergy * energy) ||
         has_fair_windows(tile, image, offsets, energy);
}

template <class Form>
void transform_output(const WinogradTile tile, const float* transformed, const WinogradResult result) {
  constexpr int kSide = Form::kPoints;
  int64_t offsets[Form::kIsSquare ? Form::kOutputs : 1][Form::kOutputs];
  find_pixels(tile, offsets);
  for_each_vector(tile.channels, [&](int64_t channel, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
    const Vector bias = result.bias ? load(result.bias + channel, lanes) : Vector{};
    const auto read = [&](int y, int x) TFGRAFT_INLINE_LAMBDA {
      return load(transformed + (((y * kSide) + x) * tile.point_stride) + channel, lanes);
    };
    const auto write = [&](int y, int x, Vector sum) TFGRAFT_INLINE_LAMBDA {
      if (offsets[y][x] < 0) return;
      sum += bias;
      if (result.residual) sum += load(result.residual + offsets[y][x] + channel, lanes);
      store(result.image + offsets[y][x] + channel, clamped(sum, result.clamp), lanes);
    };
    apply_to_tile<Form::kOutputs, kSide, Form::kIsSquare>(Form::kMatrices.output, read, write);
  });
}

}  // namespace

bool winograd_input(const WinogradTile& tile, const float* image, float* transformed) {
  return with_winograd_form(tile.form,
                            [&](auto form) { return transform_input<decltype(form)>(tile, image, transformed); });
}

void winograd_output(const WinogradTile& tile, const float* transformed, const WinogradResult& result) {
  with_winograd_form(tile.form, [&](auto form) { transform_output<decltype(form)>(tile, transformed, result); });
}

}  // namespace tfgraft::native::TFGRAFT_ISA
