// Convolutions, pooling and resizing, with channels last.
#include <algorithm>
#include <cfloat>
#include <numeric>
#include <variant>

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/formula_source.h"
#include "engine/cuda/launching/launching.h"
#include "engine/cuda/launching/matrix_product.h"

namespace tfgraft::native::cuda {
namespace {

/// A depthwise convolution or a pool.
struct Channelwise {
  View x;
  /// Nothing for pooling.
  std::optional<View> weights;
  WindowAxes axes;
  LayerOutput output;
  /// What patches read outside the image.
  float padding = 0;

  int64_t channels() const { return output.result.sizes.back(); }
  /// With a patch of 1, it counts pixels of any number of axes.
  int64_t threads_for(int64_t patch) const {
    int64_t threads = x.sizes[0] * divide_up(channels(), kVectorFloats);
    for (const WindowAxis& axis : axes) threads *= divide_up(axis.output, patch);
    return threads;
  }
};

void add_channelwise(const Kernel& kernel, const Channelwise& layer, int64_t patch, int threads, Builder& builder) {
  const View& result = layer.output.result;
  if (result.count() == 0) return;
  const ChannelwiseArguments sizes{.window = window_of(layer.axes, layer.x, result),
                                   .count = to_int(layer.threads_for(patch)),
                                   .channels = to_int(layer.channels()),
                                   .vectors_of_pixel = divisor_of(divide_up(layer.channels(), kVectorFloats)),
                                   .multiplier = divisor_of(layer.channels() / layer.x.sizes.back()),
                                   .patches_down = divisor_of(divide_up(layer.axes.front().output, patch)),
                                   .patches_across = divisor_of(divide_up(layer.axes.back().output, patch)),
                                   .padding = layer.padding};
  builder.add(kernel, {divide_up(sizes.count, threads), threads}, [=](const Addresses& at) {
    ChannelwiseArguments all = sizes;
    all.x = at.of(layer.x);
    all.weights = at.of<float>(layer.weights);
    all.end = layer.output.end(at);
    return all;
  });
}

/// Whether kernels/patches.cuh takes it.
bool suits_patches(const Channelwise& layer) {
  // A thread holds the weights of all taps.
  constexpr int64_t kMostTaps = 5;
  constexpr int64_t kLongestStride = 2;
  const auto is_usual = [&](const WindowAxis& axis) {
    return axis.window == layer.axes[0].window && axis.window <= kMostTaps && axis.stride == layer.axes[0].stride &&
           axis.stride <= kLongestStride && axis.dilation == 1;
  };
  return layer.axes.size() == 2 && std::ranges::all_of(layer.axes, is_usual) && layer.x.count() > 0 &&
         layer.x.sizes.back() == layer.channels() && !layer.output.residual && has_whole_runs(layer.x, kVectorFloats) &&
         layer.output.has_whole_runs(kVectorFloats);
}

void add_patches(const Channelwise& layer, Builder& builder) {
  const std::string taps = std::to_string(layer.axes[0].window);
  const auto kernel_for = [&](int64_t patch) {
    const std::string opening =
        opening_of("PatchKernel", {taps, std::to_string(layer.axes[0].stride), std::to_string(patch),
                                   stored_type(layer.x.type), stored_type(layer.output.result.type)});
    if (!layer.weights) return Kernel{"patches.cuh", opening + "MaxPoolPatch>"};
    Kernel kernel = layer.output.kernel("patches.cuh", opening + opening_of("DepthwisePatch", {taps}));
    kernel.name += '>';
    return kernel;
  };
  // A larger patch loads less, but only a GPU that is full gains by that.
  constexpr int64_t kLargePatch = 2;
  constexpr int64_t kThreadsOfFullMultiprocessor = 256;
  const bool fills_gpu = layer.threads_for(kLargePatch) >= kThreadsOfFullMultiprocessor * builder.gpu().multiprocessors;
  builder.load_ahead(kernel_for(fills_gpu ? 1 : kLargePatch));
  const int64_t patch = fills_gpu ? kLargePatch : 1;
  add_channelwise(kernel_for(patch), layer, patch, kPatchThreads, builder);
}

std::string channelwise_opening(std::string_view kernel, const Channelwise& layer) {
  return opening_of(kernel, {stored_type(layer.x.type), stored_type(layer.output.result.type)});
}

/// The pool over the image before it was padded. Nothing unless zeros alone surround that, and patches take it.
std::optional<Channelwise> padded_pool_of(const launch::Pad& pad, const launch::Pool& pool) {
  const Sizes& margins = pad.margins;
  const bool reads_the_padded =
      pool.x.buffer == pad.result.buffer && pool.x.sizes == pad.result.sizes && pool.x.rank() == 4;
  if (!reads_the_padded || pad.filler || pool.operation != Operation::Max ||
      margins[0] + margins[1] + margins[6] + margins[7] > 0)
    return std::nullopt;
  Channelwise layer{pad.x, std::nullopt, pool.axes, {pool.result}};
  for (size_t i = 0; i < layer.axes.size(); ++i) {
    WindowAxis& axis = layer.axes[i];
    if (axis.before != 0 || ((axis.output - 1) * axis.stride) + axis.window > axis.input) return std::nullopt;
    axis.before = margins[2 * (i + 1)];
    axis.input = pad.x.sizes[i + 1];
  }
  return suits_patches(layer) ? std::optional(layer) : std::nullopt;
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

ResizeSide resized_side(const launch::Resize& resize, int axis) {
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

std::optional<WindowProduct> as_window_product(const launch::Convolve& convolution) {
  const View& kernel = convolution.kernel;
  const int spatial = kernel.rank() - 2;
  const int64_t channels = kernel.sizes[spatial];
  const int64_t groups = convolution.x.sizes.back() / channels;
  if (channels == 1 && groups > 1) return std::nullopt;
  // From [taps..., channels, groups, columns] to [groups, columns, taps..., channels].
  const View by_group =
      kernel.reshaped(joined({part_of(kernel.sizes, 0, spatial + 1), {groups, kernel.sizes.back() / groups}}));
  Sizes order(by_group.rank());
  std::iota(order.begin(), order.end(), -2);
  return WindowProduct{convolution.x, by_group.with(by_group.transposed(order)), convolution.axes,
                       convolution.arithmetic, output_of(convolution)};
}

void add_calls(const launch::Convolve& convolution, Builder& builder) {
  if (const std::optional<WindowProduct> product = as_window_product(convolution))
    return add_product(*product, builder);
  builder.keep_unpacked(convolution.kernel);
  const Channelwise layer{convolution.x, convolution.kernel, convolution.axes, output_of(convolution)};
  if (suits_patches(layer)) return add_patches(layer, builder);
  add_channelwise(layer.output.kernel("images.cuh", channelwise_opening("DepthwiseKernel", layer)), layer, 1,
                  kBlockThreads, builder);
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
  const Channelwise layer{x, std::nullopt, axes, {result}, -FLT_MAX};
  if (operation == Operation::Max && suits_patches(layer)) return add_patches(layer, builder);
  const char* reduction = operation == Operation::Max ? "PooledMax>" : "op::Mean<float>>";
  add_channelwise({"images.cuh", channelwise_opening("PoolKernel", layer) + reduction}, layer, 1, kBlockThreads,
                  builder);
}

bool starts_with_padded_pool(std::span<const Launch> launches, const Builder& builder) {
  const auto* pad = std::get_if<launch::Pad>(&launches.front().kind);
  const auto* pool = launches.size() > 1 ? std::get_if<launch::Pool>(&launches[1].kind) : nullptr;
  return pad && pool && builder.ends_with(pad->result, launches[1]) && padded_pool_of(*pad, *pool);
}

void add_padded_pool(std::span<const Launch> both, Builder& builder) {
  add_patches(*padded_pool_of(std::get<launch::Pad>(both[0].kind), std::get<launch::Pool>(both[1].kind)), builder);
}

bool takes(const launch::Resize& resize) {
  return resize.x.type == Type::Float32 && resize.result.type == Type::Float32;
}

void add_calls(const launch::Resize& resize, Builder& builder) {
  const auto& [x, result, picks_nearest, aligns_corners, has_half_pixel_centres] = resize;
  const ResizeSide down = resized_side(resize, 1);
  const ResizeSide across = resized_side(resize, 2);
  const int64_t vectors = divide_up(result.sizes[3], kVectorFloats);
  const int64_t count = result.axes(0, 3).count() * vectors;
  const Kernel kernel{"images.cuh", class_of("ResizeKernel", {stored_type(x.type), stored_type(result.type)})};
  builder.add(kernel, grid_of_threads(count), [=](const Addresses& at) {
    return ResizeArguments{.x = at.of(x),
                           .result = at.of(result),
                           .fault = at.fault,
                           .count = to_int(count),
                           .channels = to_int(result.sizes[3]),
                           .vectors_of_pixel = divisor_of(vectors),
                           .down = down,
                           .across = across,
                           .picks_nearest = picks_nearest,
                           .aligns_corners = aligns_corners,
                           .has_half_pixel_centres = has_half_pixel_centres};
  });
}

}  // namespace tfgraft::native::cuda
