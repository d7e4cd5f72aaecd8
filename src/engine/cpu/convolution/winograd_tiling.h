#pragma once

#include <optional>

#include "engine/plan/launches.h"
#include "kernels/kernels.h"

namespace tfgraft::native {

/// How one of Winograd's forms covers a convolution's output with tiles. With a dilation of 2, tiles of 3 hold the
/// pixels 0 2 4, 1 3 5, 6 8 10 and so on.
class WinogradTiling {
 public:
  /// The form that should be fastest; nothing if the direct convolution is. A layer that may use int16 can still be
  /// fastest in floats, with a form that has too many points for int16.
  static std::optional<WinogradTiling> choose(const WindowAxes& axes, int64_t images, int64_t channels_in,
                                              int64_t channels_out, bool may_use_int16);

  int form() const { return form_; }
  bool is_int16() const { return is_int16_; }
  /// Of a transformed tile.
  int64_t points() const { return down_.points() * across_.points(); }
  int64_t tiles_of_image() const { return down_.tiles() * across_.tiles(); }

  /// `tile` is below `tiles_of_image()`.
  WinogradTile input_tile(int64_t tile, int64_t channels, int64_t point_stride) const;
  WinogradTile output_tile(int64_t tile, int64_t channels, int64_t point_stride) const;
  /// Calls `visit(y, x)` for the output pixels of the tile.
  void for_each_pixel(int64_t tile, const auto& visit) const {
    const TileAxis down = down_.output_axis(tile / across_.tiles(), 0);
    const TileAxis across = across_.output_axis(tile % across_.tiles(), 0);
    for (int64_t i = 0, y = down.first; i < down_.outputs && y < down.size; ++i, y += down.dilation) {
      for (int64_t j = 0, x = across.first; j < across_.outputs && x < across.size; ++j, x += across.dilation)
        visit(y, x);
    }
  }

  /// One point of the transformed filter: a weighted sum of its taps, each of which has `count` numbers.
  void transform_filter(const float* filter, int64_t count, int64_t point, float* out) const;

 private:
  struct Axis {
    WindowAxis window;
    /// Of a tile.
    int64_t outputs;

    int64_t points() const { return outputs + window.window - 1; }
    int64_t tiles() const;
    /// Those of a tile's outputs that lie in the image.
    int outputs_inside(int64_t tile) const;
    TileAxis input_axis(int64_t tile, int64_t stride) const;
    TileAxis output_axis(int64_t tile, int64_t stride) const;
  };

  WinogradTiling(int form, const WindowAxes& axes);
  WinogradTile make_tile(int64_t tile, TileAxis down, TileAxis across, int64_t channels, int64_t point_stride) const;

  int form_;
  bool is_int16_ = false;
  Axis down_;
  Axis across_;
};

}  // namespace tfgraft::native
