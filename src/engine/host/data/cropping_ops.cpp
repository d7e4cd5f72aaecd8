// CropAndResize: sampling a grid of points from each box of an image.

#include <algorithm>
#include <cmath>

#include "engine/host/data/families.h"
#include "engine/host/tensors.h"

namespace tfgraft::native {
namespace {

/// A point of the grid along one axis: the two pixels that it lies between, and how far it is from the first.
struct CropSample {
  int64_t before;
  int64_t after;
  float fraction;
};

/// Point `i` of `count` between two edges, where 0 and 1 are the first and the last pixel. Nothing if it is outside.
std::optional<CropSample> crop_sample(float from, float to, int64_t i, int64_t count, int64_t pixels, bool nearest) {
  const auto last = static_cast<float>(pixels - 1);
  const float place =
      count > 1 ? (from * last) + (static_cast<float>(i) * ((to - from) * last / static_cast<float>(count - 1)))
                : 0.5F * (from + to) * last;
  if (!(place >= 0 && place <= last)) return std::nullopt;
  // A float cannot hold every pixel's number, so `last` may have been rounded up.
  const auto pixel = [&](float rounded) { return std::min(static_cast<int64_t>(rounded), pixels - 1); };
  if (nearest) return CropSample{pixel(std::round(place)), 0, 0};
  return CropSample{pixel(std::floor(place)), pixel(std::ceil(place)), place - std::floor(place)};
}

HostTensor as_float_pixels(const HostTensor& images) {
  if (images.type == Type::Float32) return images;
  const HostTensor wide = widened(images);
  HostTensor floats = HostTensor::allocate(Type::Float32, images.sizes);
  with_number(wide.type, [&]<class Number>(Number) {
    std::ranges::copy(wide.elements<Number>(), floats.elements<float>().begin());
  });
  return floats;
}

void interpolate_pixel(const float* upper_row, const float* lower_row, float down, const CropSample& across,
                       std::span<float> out) {
  const int64_t channels = std::ssize(out);
  const int64_t left = across.before * channels;
  const int64_t right = across.after * channels;
  const float fraction = across.fraction;
  const auto blend = [&](int64_t c) {
    const float upper = upper_row[left + c] + ((upper_row[right + c] - upper_row[left + c]) * fraction);
    const float lower = lower_row[left + c] + ((lower_row[right + c] - lower_row[left + c]) * fraction);
    return upper + ((lower - upper) * down);
  };
  // A block on the stack can overlap nothing, so compilers vectorise its loop.
  constexpr int64_t kBlock = 8;
  int64_t done = 0;
  for (; done + kBlock <= channels; done += kBlock) {
    float block[kBlock];
    for (int64_t i = 0; i < kBlock; ++i) block[i] = blend(done + i);
    std::ranges::copy(block, &out[done]);
  }
  for (; done < channels; ++done) out[done] = blend(done);
}

HostTensors crop_and_resize(HostCall& call, bool nearest, float outside) {
  const HostTensor images = as_float_pixels(of_rank(call.input(0), 4, "image"));
  const int64_t height = images.sizes[1];
  const int64_t width = images.sizes[2];
  const int64_t channels = images.sizes[3];
  const Sizes sources = vector_of_integers(call.input(2), "box_ind");
  const Sizes grid = vector_of_integers(call.input(3), "crop_size");
  const std::span<const float> boxes = of_rank(call.input(1), 2, "boxes").elements<float>();
  require(height > 0 && width > 0, "the image must not be empty");
  require((boxes.empty() && sources.empty()) || call.input(1).sizes == Sizes{std::ssize(sources), 4},
          "there must be a box of 4 numbers for each of box_ind");
  require(grid.size() == 2 && grid[0] > 0 && grid[1] > 0, "crop_size must be two positive numbers");
  require(std::ranges::all_of(boxes, [](float edge) { return std::isfinite(edge); }), "a box is not finite");
  for (const int64_t source : sources) {
    if (source < 0 || source >= images.sizes[0]) throw CodedError(Code::OutOfRange, "box_ind names no image");
  }
  HostTensor result = HostTensor::allocate(Type::Float32, requested({std::ssize(sources), grid[0], grid[1], channels}));
  const std::span<float> all = result.elements<float>();
  const float* pixels = images.elements<float>().data();

  const int64_t line_length = grid[1] * channels;
  parallel_ranges(call.threads, std::ssize(sources) * grid[0], line_length * 16, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t box = line / grid[0];
      const float* edges = &boxes[4 * box];
      const auto down = crop_sample(edges[0], edges[2], line % grid[0], grid[0], height, nearest);
      const auto row = [&](int64_t y) { return pixels + (((sources[box] * height) + y) * width * channels); };
      for (int64_t x = 0; x < grid[1]; ++x) {
        const std::span<float> out = all.subspan((line * line_length) + (x * channels), channels);
        const auto across = crop_sample(edges[1], edges[3], x, grid[1], width, nearest);
        if (!down || !across) {
          std::ranges::fill(out, outside);
        } else if (nearest) {
          std::copy_n(row(down->before) + (across->before * channels), channels, out.begin());
        } else {
          interpolate_pixel(row(down->before), row(down->after), down->fraction, *across, out);
        }
      }
    }
  });
  return {result};
}

HostKernel prepare_crop(const HostNode& node) {
  require_types(node, Elements::Ordered);
  return [nearest = node.attributes.text("method") == "nearest", outside = node.attributes.real("extrapolation_value")](
             HostCall& call) { return crop_and_resize(call, nearest, outside); };
}

}  // namespace

std::vector<HostOp> cropping_ops() { return {{"CropAndResize", prepare_crop}}; }

}  // namespace tfgraft::native
