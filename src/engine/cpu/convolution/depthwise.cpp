#include "engine/cpu/convolution/depthwise.h"

#include "engine/cpu/products/product_tasks.h"
#include "engine/system/pool.h"

namespace tfgraft::native {
namespace {

class Depthwise {
 public:
  Depthwise(Builder& builder, const launch::Convolve& convolution, LayerOutput output)
      : kernels_(&builder.kernels()),
        weights_(builder.constant_floats(convolution.kernel)),
        image_(convolution.x),
        output_(std::move(output)),
        down_(convolution.axes[0]),
        across_(convolution.axes[1]),
        channels_(image_.sizes[3]) {}

  /// Of all images, one below the other.
  int64_t rows() const { return image_.sizes[0] * down_.output; }

  /// Threads split what the products on either side split, so that each meets the data that it wrote.
  void run(const Context& context) const {
    const int64_t bytes = rows() * across_.output * channels_ * down_.window * image_.width();
    // Several cache lines of each pixel, or the next would be fetched in vain.
    constexpr int64_t kChannelsAtOnce = 4 * kMostLanes;
    const int64_t groups = divide_up(channels_, kChannelsAtOnce);
    const int64_t pixels = rows() * across_.output;
    const bool splits_pixels = pixels > channels_ || ProductTasks::has_rows_for_all(pixels, context.threads.count);
    // A sequence is an image of one row, so its channels may give more tasks.
    if (splits_pixels && rows() >= std::min<int64_t>(context.threads.count, groups)) {
      parallel_ranges(context.threads, rows(), bytes / rows(),
                      [&](int64_t begin, int64_t end) { run_rows(context, {begin, end}); });
      return;
    }
    const int64_t lines = divide_up(channels_, kMostLanes);
    const auto first_channel = [&](int64_t group) { return std::min(lines * group / groups * kMostLanes, channels_); };
    parallel_ranges(context.threads, groups, bytes / groups, [&](int64_t begin, int64_t end) {
      run_part(context, {0, rows()}, {first_channel(begin), first_channel(end)});
    });
  }

  void run_rows(const Context& context, Range rows) const { run_part(context, rows, {0, channels_}); }

 private:
  void run_part(const Context& context, Range rows, Range channels) const {
    // The activation should find them in the cache.
    constexpr int64_t kRowsAtOnce = 4;
    const int64_t output_row = across_.output * channels_;
    for (int64_t row = rows.begin; row < rows.end;) {
      const int64_t image = row / down_.output;
      const int64_t y = row % down_.output;
      const int64_t count = std::min({kRowsAtOnce, rows.end - row, down_.output - y});
      float* out = context.data<float>(output_.result) + (image * down_.output * output_row);
      kernels_->depthwise({.image = context.data<float>(image_) + (image * down_.input * across_.input * channels_),
                           .weights = weights_,
                           .bias = output_.bias_from(context, 0),
                           .clamp = output_.activation.clamp(),
                           .out = out,
                           .down = down_,
                           .across = across_,
                           .all_channels = channels_,
                           .rows = {y, y + count},
                           .channels = channels});
      output_.activation.apply(out + (y * output_row) + channels.begin, count * across_.output,
                               channels.end - channels.begin, channels_);
      row += count;
    }
  }

  const Kernels* kernels_;
  const float* weights_;
  View image_;
  LayerOutput output_;
  WindowAxis down_;
  WindowAxis across_;
  int64_t channels_;
};

}  // namespace

void add_depthwise(Builder& builder, const launch::Convolve& convolution, const LayerOutput& output) {
  const View& image = convolution.x;
  if (image.type == Type::UInt8) return add_integer_depthwise(builder, convolution, output);
  const auto depthwise = std::make_shared<const Depthwise>(builder, convolution, output);
  builder.add([=](const Context& context) { depthwise->run(context); },
              {.result = output.result,
               .pieces = depthwise->rows(),
               .sources = {{image.buffer, reads_rows_under(convolution.axes[0], image.sizes[2] * image.sizes[3])}},
               .run = [=](const Context& context, Range rows) { depthwise->run_rows(context, rows); }});
}

}  // namespace tfgraft::native
