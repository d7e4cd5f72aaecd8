// Convolutions, pooling and resizing, with channels last.
#include <algorithm>

#include "engine/plan/step_planning.h"
#include "engine/plan/windows.h"

namespace tfgraft::native {

WindowAxes window_axes(const Sliding& sliding, const Sizes& image, const Sizes& window) {
  const size_t rank = image.size();
  const Sizes& strides = sliding.strides;
  const Sizes dilations = sliding.dilations.empty() ? Sizes(rank, 1) : sliding.dilations;
  const Sizes margins = sliding.padding == Padding::Explicit ? sliding.margins : Sizes(2 * rank);
  require(rank == window.size() + 2 && strides.size() == rank && dilations.size() == rank && margins.size() == 2 * rank,
          "the window does not fit the rank");
  constexpr int64_t kLargestSetting = 1 << 20;
  const auto is_positive = [](int64_t number) { return number > 0 && number <= kLargestSetting; };
  const auto is_margin = [](int64_t number) { return number >= 0 && number <= kLargestSetting; };
  require(
      std::ranges::all_of(joined({strides, dilations, window}), is_positive) && std::ranges::all_of(margins, is_margin),
      "a window, a stride or a padding is out of range");
  WindowAxes axes;
  for (size_t i = 1; i + 1 < rank; ++i) {
    WindowAxis& axis = axes.emplace_back(WindowAxis{image[i], window[i - 1], strides[i], dilations[i]});
    if (sliding.padding == Padding::Same) {
      axis.output = divide_up(axis.input, axis.stride);
      axis.before = axis.after() / 2;
    } else {
      // Rounding towards zero, as TensorFlow does, so an image that is a little too small gives an empty result.
      axis.before = margins[2 * i];
      axis.output = (axis.input + margins[2 * i] + margins[(2 * i) + 1] - axis.reach() + axis.stride) / axis.stride;
      require(axis.output >= 0, "the image is smaller than the window");
    }
  }
  return axes;
}

Sizes output_sizes(int64_t rows, const WindowAxes& axes, int64_t channels) {
  Sizes sizes{rows};
  for (const WindowAxis& axis : axes) sizes.push_back(axis.output);
  sizes.push_back(channels);
  return sizes;
}

Views plan(const step::Convolution& step, Planner& planner) {
  const View image = layer_data(step.layer, planner);
  const int spatial = image.rank() - 2;
  require(spatial > 0, "the input is not an image");
  const View weights = planner.weights(step.layer.weights, image.rank());
  Sizes filter = weights.sizes;
  // [taps, channels, multiplier] holds the same numbers as a filter with a group for each channel.
  if (step.is_depthwise) {
    require(filter[spatial] == image.sizes.back(), "the image has other channels than the filter");
    filter.back() *= filter[spatial];
    filter[spatial] = 1;
  }
  const int64_t channels_in = filter[spatial];
  require(channels_in > 0 && image.sizes.back() > 0 && image.sizes.back() % channels_in == 0,
          "the image has other channels than the filter");
  const int64_t groups = image.sizes.back() / channels_in;
  require(groups == 1 || spatial == 2, "the image has other channels than the filter");
  require(filter.back() % groups == 0, "the filter's outputs do not divide into its groups");
  const WindowAxes axes = window_axes(step.sliding, image.sizes, part_of(filter, 0, spatial));
  const launch::Layer layer = plan_layer(step.layer, image, weights.reshaped(filter),
                                         output_sizes(image.sizes[0], axes, filter.back()), filter.back(), planner);
  planner.count_multiply_adds(joined({{layer.result.count()}, part_of(filter, 0, spatial + 1)}));
  if (layer.result.count() > 0) planner.add(launch::Convolve{layer, axes});
  return {layer.result};
}

Views plan(const step::TransposedConvolution& step, Planner& planner) {
  const View x = planner.floats(step.layer.x, 4);
  require(std::holds_alternative<FloatArithmetic>(step.layer.arithmetic),
          "a transposed convolution is only for floats");
  const View filter = planner.weights(step.layer.weights, 4);
  Sizes sizes = planner.ints(step.result_sizes);
  if (sizes.size() == 2) sizes = joined({{x.sizes[0]}, sizes, {filter.sizes[2]}});
  require(sizes.size() == 4 && sizes[3] == filter.sizes[2], "the sizes of the result do not fit the filter");
  count_of(sizes);
  const WindowAxes forward = window_axes(step.sliding, sizes, part_of(filter.sizes, 0, 2));
  require(x.sizes == output_sizes(sizes[0], forward, filter.sizes[3]),
          "the input does not fit the sizes of the result");
  const launch::Layer layer = plan_layer(step.layer, x, filter, sizes, sizes[3], planner);
  if (layer.result.count() == 0) return {layer.result};
  for (const WindowAxis& axis : forward)
    require(axis.before < axis.reach() && axis.after() < axis.reach(), "a padding is wider than the filter");
  planner.count_multiply_adds(joined({{x.count()}, part_of(filter.sizes, 0, 3)}));
  planner.add(launch::ConvolveTransposed{layer, forward});
  return {layer.result};
}

Views plan(const step::Pool& step, Planner& planner) {
  const View image = planner.dense(step.x);
  require(step.window.size() > 2 && std::ssize(step.window) == image.rank(), "the window does not fit the rank");
  require(image.type == Type::Float32 || (image.type == Type::UInt8 && step.operation == Operation::Max),
          "the step is not for this type");
  const WindowAxes axes = window_axes(step.sliding, image.sizes, part_of(step.window, 1, image.rank() - 1));
  const View result = planner.allocate(image.type, output_sizes(image.sizes[0], axes, image.sizes.back()));
  if (result.count() > 0) planner.add(launch::Pool{image, result, step.operation, axes});
  return {result};
}

Views plan(const step::Resize& step, Planner& planner) {
  const View image = planner.floats(step.x, 4);
  const Sizes sides = planner.ints(step.sides);
  require(sides.size() == 2 && image.sizes[3] > 0,
          "the new size is not a height and a width, or there are no channels");
  for (const int64_t side : {image.sizes[1], image.sizes[2], sides[0], sides[1]})
    require(side > 0 && side <= kLargestSize, "an image to resize is empty or too large");
  require(!step.aligns_corners || !step.has_half_pixel_centres,
          "corners cannot be aligned with pixels at half positions");
  const Sizes sizes{image.sizes[0], sides[0], sides[1], image.sizes[3]};
  if (sizes == image.sizes) return {image};
  const View result = planner.allocate(Type::Float32, sizes);
  if (result.count() > 0)
    planner.add(launch::Resize{image, result, step.picks_nearest, step.aligns_corners, step.has_half_pixel_centres});
  return {result};
}

}  // namespace tfgraft::native
