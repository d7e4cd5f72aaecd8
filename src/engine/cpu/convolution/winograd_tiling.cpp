#include "engine/cpu/convolution/winograd_tiling.h"

#include <cmath>

#include "kernels/winograd_matrices.h"
#include "program/narrow_weights.h"

namespace tfgraft::native {
namespace {

bool fits_filter(const WinogradForm& form, const WindowAxes& axes) {
  const auto [shorter, longer] = std::minmax(axes[0].window, axes[1].window);
  return longer == form.taps && shorter == (form.is_square ? form.taps : 1);
}

}  // namespace

/// Costs are in multiply-adds.
std::optional<WinogradTiling> WinogradTiling::choose(const WindowAxes& axes, int64_t images, int64_t channels_in,
                                                     int64_t channels_out, bool may_use_int16) {
  if (axes.size() != 2 || axes[0].stride != 1 || axes[1].stride != 1) return {};
  // Weights come from memory, each in the time of this many multiply-adds, but for what the products hide.
  constexpr double kWeightCost = 14;
  // Transforming a point, storing it and loading it again.
  constexpr double kPointCost = 14;
  // Scaling and rounding one number to int16.
  constexpr double kRoundingCost = 6;
  // With more points, the transforms magnify the rounding to int16 past that of a direct convolution.
  constexpr int64_t kMostInt16Points = 16;
  const auto weights = static_cast<double>(channels_in * channels_out);
  const auto product_cost = [&](int64_t rows, bool is_int16) {
    const double in_floats = weights * std::hypot(static_cast<double>(rows), kWeightCost);
    return is_int16 ? (in_floats / 2) + (kRoundingCost * static_cast<double>(rows * channels_in)) : in_floats;
  };
  // It must be clearly better, since it is less exact and its weights take more memory.
  double least = 0.85 * static_cast<double>(axes[0].window * axes[1].window) *
                 product_cost(images * axes[0].output * axes[1].output, may_use_int16);
  std::optional<WinogradTiling> best;
  for (int form = 0; form < kWinogradFormCount; ++form) {
    if (!fits_filter(kWinogradForms[form], axes)) continue;
    WinogradTiling tiling(form, axes);
    tiling.is_int16_ = may_use_int16 && channels_in <= kInt16Depth && kWinogradForms[form].is_square &&
                       tiling.points() <= kMostInt16Points;
    const int64_t tiles = images * tiling.tiles_of_image();
    const double cost = static_cast<double>(tiling.points()) *
                        (product_cost(tiles, tiling.is_int16_) +
                         (kPointCost * static_cast<double>(tiles * (channels_in + channels_out))));
    if (cost < least) best = tiling;
    least = std::min(least, cost);
  }
  return best;
}

WinogradTiling::WinogradTiling(int form, const WindowAxes& axes)
    : form_(form),
      down_{axes[0], axes[0].window == 1 ? 1 : kWinogradForms[form].outputs},
      across_{axes[1], axes[1].window == 1 ? 1 : kWinogradForms[form].outputs} {}

int64_t WinogradTiling::Axis::tiles() const {
  const int64_t span = outputs * window.dilation;
  return (window.output / span * window.dilation) + std::min(window.output % span, window.dilation);
}

TileAxis WinogradTiling::Axis::output_axis(int64_t tile, int64_t stride) const {
  const int64_t dilation = window.dilation;
  return {(tile / dilation * dilation * outputs) + (tile % dilation), dilation, window.output, stride};
}

TileAxis WinogradTiling::Axis::input_axis(int64_t tile, int64_t stride) const {
  return {output_axis(tile, stride).first - window.before, window.dilation, window.input, stride};
}

int WinogradTiling::Axis::outputs_inside(int64_t tile) const {
  return static_cast<int>(std::min(outputs, divide_up(window.output - output_axis(tile, 0).first, window.dilation)));
}

WinogradTile WinogradTiling::make_tile(int64_t tile, TileAxis down, TileAxis across, int64_t channels,
                                       int64_t point_stride) const {
  const int rows = down_.outputs_inside(tile / across_.tiles());
  const int columns = across_.outputs_inside(tile % across_.tiles());
  // To the kernels, a filter that is one column is a row of the transposed image.
  if (across_.window.window == 1) return {form_, across, down, channels, point_stride, columns, rows};
  return {form_, down, across, channels, point_stride, rows, columns};
}

WinogradTile WinogradTiling::input_tile(int64_t tile, int64_t channels, int64_t point_stride) const {
  return make_tile(tile, down_.input_axis(tile / across_.tiles(), across_.window.input * channels),
                   across_.input_axis(tile % across_.tiles(), channels), channels, point_stride);
}

WinogradTile WinogradTiling::output_tile(int64_t tile, int64_t channels, int64_t point_stride) const {
  return make_tile(tile, down_.output_axis(tile / across_.tiles(), across_.window.output * channels),
                   across_.output_axis(tile % across_.tiles(), channels), channels, point_stride);
}

void WinogradTiling::transform_filter(const float* filter, int64_t count, int64_t point, float* out) const {
  const WinogradMatrices& matrices = *with_winograd_form(form_, [](auto form) { return &form.kMatrices; });
  const auto factor = [&](const Axis& axis, int64_t own_point, int64_t tap) {
    return axis.window.window == 1 ? 1 : matrices.filter[own_point][tap];
  };
  std::vector<double> sums(count);
  for (int64_t y = 0; y < down_.window.window; ++y) {
    for (int64_t x = 0; x < across_.window.window; ++x, filter += count) {
      const double weight = factor(down_, point / across_.points(), y) * factor(across_, point % across_.points(), x);
      for (int64_t i = 0; weight != 0 && i < count; ++i) sums[i] += weight * filter[i];
    }
  }
  std::ranges::transform(sums, out, [](double sum) { return static_cast<float>(sum); });
}

}  // namespace tfgraft::native
