// Pooling, with channels last.
#include "engine/cpu/convolution/rows_under.h"
#include "engine/cpu/launching.h"

namespace tfgraft::native {
namespace {

/// The offsets of the pixels of one window that lie inside the image. `pixel` counts the outputs of all images.
void list_taps(const std::vector<WindowAxis>& axes, int64_t channels, int64_t pixel, Sizes& offsets) {
  offsets.assign(1, 0);
  int64_t stride = channels;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const int64_t start = (pixel % axis->output * axis->stride) - axis->before;
    const int64_t begin = std::max<int64_t>(start, 0);
    const int64_t end = std::min(start + axis->window, axis->input);
    const size_t inner = offsets.size();
    offsets.resize(inner * std::max<int64_t>(end - begin, 0));
    // Backwards, so that the first copy, which the others are made from, changes last.
    for (int64_t at = end - 1; at >= begin; --at) {
      for (size_t i = 0; i < inner; ++i) offsets[((at - begin) * inner) + i] = offsets[i] + (at * stride);
    }
    pixel /= axis->output;
    stride *= axis->input;
  }
  for (int64_t& offset : offsets) offset += pixel * stride;
}

/// How many windows from this output on have the same taps, each a stride further along. At an edge, only its own.
int64_t count_windows_alike(const WindowAxis& axis, int64_t output) {
  const int64_t start = (output * axis.stride) - axis.before;
  const int64_t room = axis.input - (start + axis.window);
  return start < 0 || room < 0 ? 1 : std::min((room / axis.stride) + 1, axis.output - output);
}

template <class Element>
void add_pooling(Builder& builder, const View& image, const WindowAxes& axes, const View& result,
                 void (*loop)(const Element*, const int64_t*, int64_t, Element*, int64_t)) {
  const int64_t channels = image.sizes.back();
  const int64_t pixels_of_row = count_of(part_of(result.sizes, 2, result.rank() - 1));
  const auto pool_pixels = [=](const Context& context, int64_t begin, int64_t end) {
    Sizes offsets;
    const WindowAxis& across = axes.back();
    for (int64_t pixel = begin; pixel < end;) {
      list_taps(axes, channels, pixel, offsets);
      const int64_t count = std::min(count_windows_alike(across, pixel % across.output), end - pixel);
      for (int64_t i = 0; i < count; ++i, ++pixel) {
        loop(context.data<Element>(image) + (i * across.stride * channels), offsets.data(), std::ssize(offsets),
             context.data<Element>(result) + (pixel * channels), channels);
      }
    }
  };
  int64_t bytes_each = channels * image.width();
  for (const WindowAxis& axis : axes) bytes_each *= std::min(axis.window, axis.input);
  builder.add(
      [=, pixels = result.count() / channels](const Context& context) {
        parallel_ranges(context.threads, pixels, bytes_each,
                        [&](int64_t begin, int64_t end) { pool_pixels(context, begin, end); });
      },
      {.result = result,
       .pieces = result.sizes[0] * result.sizes[1],
       .sources = {{image.buffer, reads_rows_under(axes[0], count_of(part_of(image.sizes, 2, image.rank())))}},
       .run = [=](const Context& context, Range rows) {
         pool_pixels(context, rows.begin * pixels_of_row, rows.end * pixels_of_row);
       }});
}

}  // namespace

void add_actions(const launch::Pool& pool, Builder& builder) {
  const Kernels& kernels = builder.kernels();
  if (pool.x.type == Type::UInt8) return add_pooling(builder, pool.x, pool.axes, pool.result, kernels.max_pool_bytes);
  add_pooling(builder, pool.x, pool.axes, pool.result,
              pool.operation == Operation::Max ? kernels.max_pool : kernels.average_pool);
}

}  // namespace tfgraft::native
