// Convolutions, pooling and resizing, with channels last.
#include <algorithm>
#include <numeric>

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/launching.h"
#include "engine/cuda/launching/matrix_product.h"

namespace tfgraft::native::cuda {
namespace {

/// `weights` is nothing for pooling.
void add_channelwise(const Kernel& kernel, const View& x, const std::optional<View>& weights, const WindowAxes& axes,
                     const LayerOutput& output, Builder& builder) {
  const View& result = output.result;
  if (result.count() == 0) return;
  const int64_t channels = result.sizes.back();
  const int64_t vectors = divide_up(channels, kVectorFloats);
  const int64_t count = result.count() / channels * vectors;
  builder.add(kernel, grid_of_threads(count), [=, window = window_of(axes, x, result)](const Addresses& at) {
    return ChannelwiseArguments{.x = at.of<float>(x),
                                .weights = at.of<float>(weights),
                                .end = output.end(at),
                                .window = window,
                                .count = to_int(count),
                                .channels = to_int(channels),
                                .vectors_of_pixel = divisor_of(vectors),
                                .multiplier = divisor_of(channels / x.sizes.back())};
  });
}

/// The results of a transposed convolution along one axis whose positions leave the same remainder by the stride. They
/// all meet the same taps, so they are an ordinary convolution. With a stride of 2, 3 taps and no padding:
///
///   results 0, 2, 4...  =  tap 0 * x[i]  +  tap 2 * x[i - 1]
///   results 1, 3, 5...  =  tap 1 * x[i]
struct Phase {
  Phase(const WindowAxis& forward, int64_t remainder)
      : first_result(remainder), tap_step(forward.stride / std::gcd(forward.stride, forward.dilation)) {
    // Where the input that reaches the first result through a tap lies, times the stride.
    const auto source = [&](int64_t tap) { return remainder + forward.before - (tap * forward.dilation); };
    while (first_tap < forward.window && source(first_tap) % forward.stride != 0) ++first_tap;
    axis = {.input = forward.output,
            .window = divide_up(forward.window - first_tap, tap_step),
            .stride = 1,
            .dilation = -(tap_step * forward.dilation / forward.stride),
            .before = -(source(first_tap) / forward.stride),
            .output = divide_up(forward.input - remainder, forward.stride)};
  }

  int64_t first_result;
  int64_t first_tap = 0;
  int64_t tap_step;
  WindowAxis axis{};
};

int64_t phase_count(const WindowAxis& forward) { return std::min(forward.stride, forward.input); }

void add_phase(const launch::ConvolveTransposed& convolution, const std::vector<Phase>& phases, Builder& builder) {
  WindowProduct product{convolution.x, convolution.kernel, {}, convolution.arithmetic, output_of(convolution)};
  for (int i = 0; i < std::ssize(phases); ++i) {
    const Phase& phase = phases[i];
    const auto keep_own_pixels = [&](View& view) {
      view = view.with(view.sliced(i + 1, phase.first_result, phase.axis.output, convolution.forward[i].stride));
    };
    keep_own_pixels(product.output.result);
    if (product.output.residual) keep_own_pixels(*product.output.residual);
    product.weights =
        product.weights.with(product.weights.sliced(i, phase.first_tap, phase.axis.window, phase.tap_step));
    product.axes.push_back(phase.axis);
  }
  product.weights = product.weights.with(product.weights.transposed({2, 0, 1, 3}).with_new_axis(0));
  add_product(product, builder);
}

ResizeSide side_of(const launch::Resize& resize, int axis) {
  const int64_t input = resize.x.sizes[axis];
  const int64_t output = resize.result.sizes[axis];
  const int64_t ends = resize.aligns_corners && output > 1 ? 1 : 0;
  return {to_int(input), divisor_of(output), static_cast<float>(input - ends) / static_cast<float>(output - ends)};
}

}  // namespace

bool takes(const launch::Convolve& convolution) {
  const View& kernel = convolution.kernel;
  return takes_layer(convolution) && fits_window(convolution.axes) && kernel.is_dense() &&
         fits_packed(kernel.sizes.back(), kernel.axes(0, kernel.rank() - 1).count());
}

void add_calls(const launch::Convolve& convolution, Builder& builder) {
  const View& kernel = convolution.kernel;
  const int spatial = kernel.rank() - 2;
  const int64_t channels = kernel.sizes[spatial];
  const int64_t groups = convolution.x.sizes.back() / channels;
  const LayerOutput output = output_of(convolution);
  if (channels == 1 && groups > 1) {
    builder.keep_unpacked(kernel);
    return add_channelwise(output.kernel("images.cuh", "DepthwiseKernel<"), convolution.x, kernel, convolution.axes,
                           output, builder);
  }
  // From [taps..., channels, groups, columns] to [groups, columns, taps..., channels].
  const View by_group =
      kernel.reshaped(joined({part_of(kernel.sizes, 0, spatial + 1), {groups, kernel.sizes.back() / groups}}));
  Sizes order(by_group.rank());
  std::iota(order.begin(), order.end(), -2);
  add_product(
      {convolution.x, by_group.with(by_group.transposed(order)), convolution.axes, convolution.arithmetic, output},
      builder);
}

bool takes(const launch::ConvolveTransposed& convolution) {
  // Each is a call of its own.
  constexpr int64_t kMostPhases = 1024;
  const WindowAxes& forward = convolution.forward;
  const Sizes& kernel = convolution.kernel.sizes;
  return takes_layer(convolution) && forward.size() == 2 && fits_window(forward) &&
         phase_count(forward[0]) * phase_count(forward[1]) <= kMostPhases &&
         fits_packed(kernel[2], kernel[0] * kernel[1] * kernel[3]);
}

void add_calls(const launch::ConvolveTransposed& convolution, Builder& builder) {
  const WindowAxis& down = convolution.forward[0];
  const WindowAxis& across = convolution.forward[1];
  for (int64_t row = 0; row < phase_count(down); ++row) {
    for (int64_t column = 0; column < phase_count(across); ++column)
      add_phase(convolution, {{down, row}, {across, column}}, builder);
  }
}

bool takes(const launch::Pool& pool) {
  return pool.x.type == Type::Float32 && (pool.operation == Operation::Max || pool.operation == Operation::Mean) &&
         fits_window(pool.axes) && std::ranges::all_of(pool.axes, [](const WindowAxis& axis) {
           // The kernel visits every tap, so a window that is mostly padding is quicker on the CPU.
           constexpr int64_t kSmallWindow = 64;
           return axis.dilation == 1 && axis.window <= std::max(2 * axis.input, kSmallWindow);
         });
}

void add_calls(const launch::Pool& pool, Builder& builder) {
  const auto& [x, result, operation, axes] = pool;
  const char* name = operation == Operation::Max ? "PoolKernel<PooledMax>" : "PoolKernel<op::Mean<float>>";
  add_channelwise({"images.cuh", name}, x, std::nullopt, axes, {result}, builder);
}

bool takes(const launch::Resize& resize) {
  return resize.x.type == Type::Float32 && resize.result.type == Type::Float32;
}

void add_calls(const launch::Resize& resize, Builder& builder) {
  const auto& [x, result, picks_nearest, aligns_corners, has_half_pixel_centres] = resize;
  const ResizeSide down = side_of(resize, 1);
  const ResizeSide across = side_of(resize, 2);
  builder.add({"images.cuh", "ResizeKernel"}, grid_of_threads(result.count()), [=](const Addresses& at) {
    return ResizeArguments{.x = at.of<float>(x),
                           .result = at.of<float>(result),
                           .count = to_int(result.count()),
                           .channels = divisor_of(result.sizes[3]),
                           .down = down,
                           .across = across,
                           .picks_nearest = picks_nearest,
                           .aligns_corners = aligns_corners,
                           .has_half_pixel_centres = has_half_pixel_centres};
  });
}

}  // namespace tfgraft::native::cuda
