// Convolutions and their transposes: the checks, and the choice of an algorithm.
#include <numeric>

#include "program/step_kinds.h"
#include "runtime/native/copying.h"
#include "runtime/native/depthwise.h"
#include "runtime/native/direct_convolution.h"
#include "runtime/native/steps.h"
#include "runtime/native/winograd.h"

namespace tfgraft::native {
namespace {

Tensors plan_convolution(Planner& planner) {
  const Tensor image = layer_input(planner);
  const int spatial = image.rank() - 2;
  require(spatial > 0, "the input is not an image");
  Sizes filter = planner.stored(1, image.rank()).sizes;
  // [taps, channels, multiplier] holds the same numbers as a filter with a group for each channel.
  if (planner.step().flag("depthwise")) {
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
  const WindowAxes axes = window_axes(planner.step(), image.sizes, part_of(filter, 0, spatial));
  const LayerOutput output(planner, output_sizes(image.sizes[0], axes, filter.back()), filter.back());
  if (output.result.count() == 0) return {output.result};
  planner.count_multiply_adds(joined({{output.result.count()}, part_of(filter, 0, spatial + 1)}));

  const bool quantizes_images = multiplies_integers(planner.step()) && image.type == Type::Float32;
  if (spatial == 2 && channels_in == 1 && groups > 1 && filter.back() == groups && !output.residual &&
      !quantizes_images) {
    add_depthwise(planner, image, axes, output);
    return {output.result};
  }
  const bool is_float32 = !multiplies_integers(planner.step()) && !multiplies_bfloat16(planner);
  if (groups == 1 && is_float32 && add_winograd(planner, image, axes, output)) return {output.result};
  const Layout by_group =
      Layout::dense({count_of(part_of(filter, 0, spatial)), channels_in, groups, filter.back() / groups})
          .transposed({2, 0, 1, 3});
  add_direct_convolution(planner, image, axes, by_group, output);
  return {output.result};
}

/// Outputs of a transposed convolution that lie a stride apart meet the same taps, and are a plain convolution with
/// those taps backwards. With a stride of 2, the filter [a b c] and the input [x y]:
///
///   outputs 0, 2, 4 are xa, xc + ya, yc      which is [c a] sliding over [0 x y 0]
///   outputs 1, 3    are xb, yb               which is [b] sliding over [x y]
struct Phase {
  WindowAxis axis;
  /// Inputs at the start that it does not read.
  int64_t skipped = 0;
  int64_t last_tap = 0;
  int64_t tap_step = 0;
};

Phase phase_of(const WindowAxis& forward, int64_t first_output) {
  const int64_t common = std::gcd(forward.stride, forward.dilation);
  Phase phase{.axis = {.input = forward.output,
                       .window = 0,
                       .stride = 1,
                       .dilation = 1,
                       .output = divide_up(forward.input - first_output, forward.stride)},
              .tap_step = forward.stride / common};
  const auto distance = [&](int64_t tap) { return first_output + forward.before - (tap * forward.dilation); };
  for (int64_t tap = 0; tap < forward.window; ++tap) {
    if (distance(tap) % forward.stride != 0) continue;
    ++phase.axis.window;
    phase.last_tap = tap;
  }
  if (phase.axis.window == 0) return phase;
  const int64_t first_input = distance(phase.last_tap) / forward.stride;
  phase.skipped = std::clamp<int64_t>(first_input, 0, forward.output);
  phase.axis.input -= phase.skipped;
  phase.axis.before = std::max<int64_t>(-first_input, 0);
  phase.axis.dilation = forward.dilation / common;
  return phase;
}

/// `corner` is the phase's first output pixel.
void add_phase(Planner& planner, const Tensor& x, const WindowAxes& forward, std::array<int64_t, 2> corner,
               const LayerOutput& output) {
  WindowAxes axes;
  Layout inputs = Layout::dense(x.sizes);
  Layout places = Layout::dense(output.result.sizes);
  Layout filter = Layout::dense(joined({{1}, planner.stored(1).sizes})).transposed({0, 1, 2, 4, 3});
  for (int i = 0; i < 2; ++i) {
    const Phase phase = phase_of(forward[i], corner.at(i));
    axes.push_back(phase.axis);
    inputs = inputs.sliced(i + 1, phase.skipped, phase.axis.input);
    places = places.sliced(i + 1, corner.at(i), phase.axis.output, forward[i].stride);
    filter = filter.sliced(i + 1, phase.last_tap, phase.axis.window, -phase.tap_step);
  }
  const Tensor image = gathered(planner, x, inputs);
  if (places.sizes == output.result.sizes) return add_direct_convolution(planner, image, axes, filter, output);
  LayerOutput part = output;
  part.result = planner.allocate(Type::Float32, places.sizes);
  if (output.residual) part.residual = gathered(planner, *output.residual, places);
  add_direct_convolution(planner, image, axes, filter, part);
  add_copy(planner, part.result, Layout::dense(places.sizes), output.result, places);
}

Tensors plan_transposed_convolution(Planner& planner) {
  const Tensor x = planner.floats(0, 4);
  require(!multiplies_integers(planner.step()), "a transposed convolution is not for integers");
  const Sizes filter = planner.stored(1, 4).sizes;
  Sizes sizes = planner.ints(-1);
  if (sizes.size() == 2) sizes = joined({{x.sizes[0]}, sizes, {filter[2]}});
  require(sizes.size() == 4 && sizes[3] == filter[2], "the sizes of the result do not fit the filter");
  count_of(sizes);
  const WindowAxes forward = window_axes(planner.step(), sizes, part_of(filter, 0, 2));
  require(x.sizes == output_sizes(sizes[0], forward, filter[3]), "the input does not fit the sizes of the result");
  const LayerOutput output(planner, sizes, sizes[3]);
  if (output.result.count() == 0) return {output.result};
  planner.count_multiply_adds(joined({{x.count()}, part_of(filter, 0, 3)}));

  for (const WindowAxis& axis : forward)
    require(axis.before < axis.reach() && axis.after() < axis.reach(), "a padding is wider than the filter");
  planner.keep_whole(x);
  for (int64_t top = 0; top < std::min(forward[0].stride, sizes[1]); ++top) {
    for (int64_t left = 0; left < std::min(forward[1].stride, sizes[2]); ++left)
      add_phase(planner, x, forward, {top, left}, output);
  }
  return {output.result};
}

constexpr StepPlanner kConvolutionSteps[] = {{kConvolution.name, plan_convolution},
                                             {kTransposedConvolution.name, plan_transposed_convolution}};

}  // namespace

StepFamily convolution_steps() { return kConvolutionSteps; }

}  // namespace tfgraft::native
