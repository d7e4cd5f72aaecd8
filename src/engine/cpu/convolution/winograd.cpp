// The image is cut into tiles. Each point of a transformed tile is then multiplied by its own matrix of transformed
// weights, so 196 tiles of 6x6 points with 64 channels in and out are 36 products of [196, 64] and [64, 64].
//
// The transforms mix all the pixels of a tile. So a tile in which they would spread a NaN, or the rounding of large
// numbers into a window of small ones or of zeros, is convolved directly.
#include "engine/cpu/convolution/winograd.h"

#include <numeric>

#include "engine/cpu/convolution/pixel_convolution.h"
#include "engine/cpu/convolution/winograd_weights.h"
#include "engine/cpu/products/layer_product.h"

namespace tfgraft::native {
namespace {

constexpr int64_t kFloat = sizeof(float);

class WinogradAction {
 public:
  WinogradAction(Builder& builder, const launch::Convolve& convolution, LayerOutput output,
                 const WinogradTiling& tiling)
      : kernels_(&builder.kernels()),
        image_(convolution.x),
        down_(convolution.axes[0]),
        across_(convolution.axes[1]),
        output_(std::move(output)),
        tiling_(tiling),
        points_(tiling.points()),
        channels_in_(image_.sizes.back()),
        channels_out_(output_.result.sizes.back()),
        tiles_of_image_(tiling.tiles_of_image()),
        tiles_(image_.sizes[0] * tiles_of_image_),
        weights_(builder, convolution.kernel, tiling),
        direct_(builder, convolution, output_) {
    cut_blocks(builder.threads(), builder.cache_bytes());
    if (shares_blocks_) shared_ = builder.allocate(Type::Float32, {block_floats()});
  }

  void operator()(const Context& context) const {
    if (shares_blocks_) {
      for (int64_t block = 0; block < blocks_; ++block)
        run_block(context, context.threads, block, context.data<float>(shared_));
      return;
    }
    parallel_for(context.threads, blocks_, [&](int64_t block) {
      run_block(context, Workers(), block,
                reinterpret_cast<float*>(thread_scratch(Scratch::Product, block_floats() * kFloat)));
    });
  }

 private:
  static constexpr int64_t kMostBlockTiles = WinogradWeights::kMostRows;

  /// Points lie a little more than their size apart, so that they do not fall on the same sets of the cache.
  int64_t point_stride(int64_t channels) const {
    return aligned(block_tiles_ * channels * kFloat) / kFloat | kMostLanes;
  }
  int64_t block_floats() const { return points_ * (point_stride(channels_in_) + point_stride(channels_out_)); }

  /// With small weights, each thread takes blocks of tiles through all three stages, within its own cache. With large
  /// ones, a block is as large as can be, and threads split each stage, so that the weights are read few times.
  void cut_blocks(int threads, int64_t cache_bytes) {
    constexpr int64_t kFewestBlockTiles = 24;
    const bool has_small_weights = weights_.bytes() <= cache_bytes * 3 / 4;
    const int64_t fitting = std::clamp(cache_bytes / 3 / (points_ * (channels_in_ + channels_out_) * kFloat),
                                       kFewestBlockTiles, kMostBlockTiles);
    const int64_t most = has_small_weights ? fitting : kMostBlockTiles;
    blocks_ = divide_up(tiles_, most);
    shares_blocks_ = tiles_ < threads * ProductTasks::kFewestRowsAtOnce;
    if (!shares_blocks_) blocks_ = std::min(divide_up(blocks_, threads) * threads, tiles_);
    block_tiles_ = divide_up(tiles_, blocks_);
  }

  const float* input_of(const Context& context, int64_t tile) const {
    return context.data<float>(image_) + (tile / tiles_of_image_ * down_.input * across_.input * channels_in_);
  }
  WinogradResult result_of(const Context& context, int64_t tile) const {
    const int64_t start = tile / tiles_of_image_ * down_.output * across_.output * channels_out_;
    return {context.data<float>(output_.result) + start, output_.bias_from(context, 0),
            output_.residual_from(context, start), output_.activation.clamp()};
  }

  void run_block(const Context& context, Workers threads, int64_t block, float* before) const {
    const int64_t first = tiles_ * block / blocks_;
    const int64_t count = (tiles_ * (block + 1) / blocks_) - first;
    float* after = before + (points_ * point_stride(channels_in_));
    std::array<bool, kMostBlockTiles> is_ordinary{};
    parallel_ranges(threads, count, 2 * points_ * channels_in_ * kFloat, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const WinogradTile in =
            tiling_.input_tile((first + i) % tiles_of_image_, channels_in_, point_stride(channels_in_));
        is_ordinary[i] = kernels_->winograd_input(in, input_of(context, first + i), before + (i * channels_in_));
      }
    });
    // Where each ordinary tile starts in a point, and the pixels of the others.
    std::array<int64_t, kMostBlockTiles> row_offsets;
    int64_t ordinary = 0;
    Sizes direct_pixels;
    for (int64_t i = 0; i < count; ++i) {
      if (is_ordinary[i]) {
        row_offsets[ordinary++] = i * channels_in_;
      } else {
        list_pixels(first + i, direct_pixels);
      }
    }
    // The panels of a point are split too, if that gives the threads equal work.
    const int64_t groups = std::min(threads.count / std::gcd<int64_t>(points_, threads.count), weights_.panels());
    parallel_for(threads, ordinary == 0 ? 0 : points_ * groups, [&](int64_t task) {
      const int64_t point = task / groups;
      const int64_t group = task % groups;
      weights_.multiply(point, {weights_.panels() * group / groups, weights_.panels() * (group + 1) / groups},
                        before + (point * point_stride(channels_in_)), std::span(row_offsets).first(ordinary),
                        after + (point * point_stride(channels_out_)));
    });
    parallel_ranges(threads, ordinary, 2 * points_ * channels_out_ * kFloat, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        finish_tile(context, first + (row_offsets[i] / channels_in_), after + (i * channels_out_));
    });
    convolve_directly(context, threads, direct_pixels);
  }

  void list_pixels(int64_t tile, Sizes& pixels) const {
    const int64_t top = tile / tiles_of_image_ * down_.output;
    tiling_.for_each_pixel(tile % tiles_of_image_,
                           [&](int64_t y, int64_t x) { pixels.push_back(((top + y) * across_.output) + x); });
  }

  void convolve_directly(const Context& context, Workers threads, std::span<const int64_t> pixels) const {
    constexpr int64_t kFewestPixels = 16;
    const int64_t count = std::ssize(pixels);
    const int64_t parts = std::min<int64_t>(threads.count, divide_up(count, kFewestPixels));
    parallel_for(threads, parts, [&](int64_t i) {
      direct_.run(context, pixels.first(count * (i + 1) / parts).subspan(count * i / parts));
    });
  }

  void finish_tile(const Context& context, int64_t tile, const float* products) const {
    const int64_t place = tile % tiles_of_image_;
    const WinogradResult result = result_of(context, tile);
    kernels_->winograd_output(tiling_.output_tile(place, channels_out_, point_stride(channels_out_)), products, result);
    if (output_.activation.is_only_clamp()) return;
    tiling_.for_each_pixel(place, [&](int64_t y, int64_t x) {
      output_.activation.apply(result.image + (((y * across_.output) + x) * channels_out_), 1, channels_out_,
                               channels_out_);
    });
  }

  const Kernels* kernels_;
  View image_;
  WindowAxis down_;
  WindowAxis across_;
  LayerOutput output_;
  WinogradTiling tiling_;
  int64_t points_;
  int64_t channels_in_;
  int64_t channels_out_;
  int64_t tiles_of_image_;
  int64_t tiles_;
  WinogradWeights weights_;
  PixelConvolution direct_;
  int64_t blocks_ = 0;
  int64_t block_tiles_ = 0;
  /// All threads work on one block at a time, which lies in `shared_`.
  bool shares_blocks_ = false;
  View shared_{};
};

/// A masked filter, as in a PixelCNN, has taps of zeros, whose pixels must have no say in the output.
bool has_blank_tap(Builder& builder, const View& filter, int64_t taps) {
  const std::span weights(builder.constant_floats(filter), filter.count());
  const int64_t each = filter.count() / taps;
  for (int64_t tap = 0; tap < taps; ++tap) {
    if (std::ranges::all_of(weights.subspan(tap * each, each), [](float weight) { return weight == 0; })) return true;
  }
  return false;
}

}  // namespace

bool add_winograd(Builder& builder, const launch::Convolve& convolution, const LayerOutput& output) {
  const View& image = convolution.x;
  const WindowAxes& axes = convolution.axes;
  const auto tiling = WinogradTiling::choose(axes, image.sizes[0], image.sizes.back(), output.result.sizes.back(),
                                             multiplies_int16(convolution));
  if (!tiling || has_blank_tap(builder, convolution.kernel, axes[0].window * axes[1].window)) return false;
  builder.add(WinogradAction(builder, convolution, output, *tiling));
  return true;
}

}  // namespace tfgraft::native
