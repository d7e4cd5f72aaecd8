// Convolutions and pooling that no planned step takes, patches, and LRN. Channels come last.
#include "engine/plan/windows.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/host/numbers/number_ops.h"

namespace tfgraft::native {
namespace {

Sizes spatial_setting(const HostNode& node, std::string_view attr) {
  if (!node.attributes.has(attr)) return {};
  const Sizes& numbers = node.attributes.ints(attr);
  require(numbers.size() > 2 && numbers.front() == 1 && numbers.back() == 1, "its window moves over rows or channels");
  return numbers;
}

Sliding sliding_from_attributes(const HostNode& node) {
  require_channels_last(node);
  const std::string& padding = node.attributes.text("padding");
  require(padding == "SAME" || padding == "VALID", "it has explicit padding");
  return {spatial_setting(node, "strides"), spatial_setting(node, node.attributes.has("rates") ? "rates" : "dilations"),
          padding == "SAME" ? Padding::Same : Padding::Valid};
}

/// The windows over a batch of images or volumes. Pixels are numbered through the whole batch.
class Windows {
 public:
  Windows(const Sliding& sliding, const Sizes& image, const Sizes& window)
      : rows_(image.empty() ? 0 : image.front()), axes_(window_axes(sliding, image, window)), padded_(axes_) {
    require(axes_.size() <= kMostAxes, "the window does not fit the rank");
    padded_.insert(padded_.begin(), kMostAxes - axes_.size(), WindowAxis{1, 1, 1, 1, 0, 1});
  }

  Sizes result_sizes(int64_t channels) const { return output_sizes(rows_, axes_, channels); }
  int64_t count() const { return count_of(result_sizes(1)); }
  int64_t taps() const { return padded_[0].window * padded_[1].window * padded_[2].window; }

  /// Calls `visit(tap, input pixel)` for the taps of one output pixel's window that lie inside the image.
  void for_each_tap(int64_t pixel, const auto& visit) const {
    std::array<Reach, kMostAxes> reaches;
    for (int i = kMostAxes - 1; i >= 0; --i) {
      const WindowAxis& axis = padded_[i];
      const int64_t origin = (pixel % axis.output * axis.stride) - axis.before;
      reaches[i] = {origin, divide_up(std::max<int64_t>(-origin, 0), axis.dilation),
                    std::min(axis.window, divide_up(axis.input - origin, axis.dilation))};
      pixel /= axis.output;
    }
    const auto place = [&](int i, int64_t outer, int64_t tap) {
      return (outer * padded_[i].input) + reaches[i].origin + (tap * padded_[i].dilation);
    };
    for (int64_t z = reaches[0].first; z < reaches[0].end; ++z) {
      for (int64_t y = reaches[1].first; y < reaches[1].end; ++y) {
        const int64_t line = place(1, place(0, pixel, z), y);
        for (int64_t x = reaches[2].first; x < reaches[2].end; ++x)
          visit((((z * padded_[1].window) + y) * padded_[2].window) + x, place(2, line, x));
      }
    }
  }

  /// Makes a result of these channels by calling `fill(pixel, its numbers)`.
  template <class Number>
  HostTensor map(int64_t channels, Workers threads, const auto& fill) const {
    HostTensor result = HostTensor::allocate(type_for<Number>(), result_sizes(channels));
    const std::span<Number> out = result.elements<Number>();
    const int64_t bytes_each = std::min(taps(), kLargestSize) * std::min<int64_t>(channels, 1 << 16) * result.width();
    parallel_ranges(threads, out.empty() ? 0 : count(), bytes_each, [&](int64_t begin, int64_t end) {
      for (int64_t pixel = begin; pixel < end; ++pixel) fill(pixel, out.subspan(pixel * channels, channels));
    });
    return result;
  }

 private:
  static constexpr int kMostAxes = 3;
  /// Where tap 0 lies on one axis, and the taps that are inside the image.
  struct Reach {
    int64_t origin;
    int64_t first;
    int64_t end;
  };

  int64_t rows_;
  WindowAxes axes_;
  /// With axes of size 1 in front, so that one nest of loops serves images and volumes.
  WindowAxes padded_;
};

/// A NaN is ignored, as in TensorFlow's pooling of images. For volumes its answer depends on the NaN's place.
template <class Number>
HostTensor pool_largest(const HostTensor& x, const Windows& windows, Workers threads) {
  const Number* in = x.elements<Number>().data();
  return windows.map<Number>(x.sizes.back(), threads, [&](int64_t pixel, std::span<Number> out) {
    std::ranges::fill(out, std::numeric_limits<Number>::lowest());
    windows.for_each_tap(pixel, [&](int64_t /*tap*/, int64_t source) {
      std::transform(out.begin(), out.end(), in + (source * out.size()), out.begin(),
                     [](Number best, Number other) { return std::max(best, other); });
    });
  });
}

template <class Real>
HostTensor pool_mean(const HostTensor& x, const Windows& windows, Workers threads) {
  const Real* in = x.elements<Real>().data();
  return windows.map<Real>(x.sizes.back(), threads, [&](int64_t pixel, std::span<Real> out) {
    std::ranges::fill(out, 0);
    Real taps = 0;
    windows.for_each_tap(pixel, [&](int64_t /*tap*/, int64_t source) {
      std::transform(out.begin(), out.end(), in + (source * out.size()), out.begin(), std::plus());
      ++taps;
    });
    for (Real& sum : out) sum /= taps;
  });
}

/// Lays the taps of each window side by side, with zeros for those outside the image.
template <class Number>
HostTensor copy_patches(const HostTensor& x, const Windows& windows, Workers threads) {
  const Number* in = x.elements<Number>().data();
  const int64_t channels = x.sizes.back();
  return windows.map<Number>(count_of({windows.taps(), channels}), threads, [&](int64_t pixel, std::span<Number> out) {
    std::ranges::fill(out, 0);
    windows.for_each_tap(pixel, [&](int64_t tap, int64_t source) {
      std::copy_n(in + (source * channels), channels, &out[tap * channels]);
    });
  });
}

using WindowFunction = HostTensor (*)(const HostTensor& x, const Windows& windows, Workers threads);

HostKernel sliding_kernel(const HostNode& node, std::string_view sides_attr, WindowFunction function) {
  const Sizes sides = spatial_setting(node, sides_attr);
  require(sides.size() == (node.op.ends_with("3D") ? 5 : 4), "the window does not fit the rank");
  return [function, sliding = sliding_from_attributes(node),
          window = part_of(sides, 1, std::ssize(sides) - 1)](HostCall& call) {
    return HostTensors{function(call.input(0), Windows(sliding, call.input(0).sizes, window), call.threads)};
  };
}

HostKernel prepare_unplanned_pooling(const HostNode& node) {
  if (node.op == "AvgPool") {
    require_float64(node);
    return sliding_kernel(node, "ksize", pool_mean<double>);
  }
  return with_unplanned_type(node.attributes.type("T"),
                             [&]<class Number>(Number) { return sliding_kernel(node, "ksize", pool_largest<Number>); });
}

HostKernel prepare_volume_pooling(const HostNode& node) {
  require(node.attributes.type("T") == Type::Float32, "the native engine does not have the op for this type");
  return sliding_kernel(node, "ksize", node.op == "MaxPool3D" ? pool_largest<float> : pool_mean<float>);
}

HostKernel prepare_patches(const HostNode& node) {
  return with_element_type<float, uint8_t>(node.attributes.type("T"), [&]<class Number>(Number) {
    return sliding_kernel(node, "ksizes", copy_patches<Number>);
  });
}

Windows windows_of_filter(const Sliding& sliding, const HostTensor& x, const HostTensor& filter) {
  require(x.rank() == 4 && filter.rank() == 4 && filter.count() > 0 && x.sizes[3] > 0,
          "the input or the filter is not of rank 4, or has no channels");
  return {sliding, x.sizes, part_of(filter.sizes, 0, 2)};
}

/// Copies the windows of some pixels side by side, which makes each group of channels a matrix product.
HostTensor convolve_doubles(const Sliding& sliding, const HostTensor& x, const HostTensor& filter, Workers threads) {
  constexpr int64_t kPixelsAtOnce = 60;
  const Windows windows = windows_of_filter(sliding, x, filter);
  const int64_t inputs = filter.sizes[2];
  const int64_t outputs = filter.sizes[3];
  const int64_t groups = x.sizes[3] / inputs;
  require(x.sizes[3] % inputs == 0 && outputs % groups == 0, "the image has other channels than the filter");
  HostTensor result = HostTensor::allocate(Type::Float64, windows.result_sizes(outputs));
  const double* in = x.elements<double>().data();
  const double* weights = filter.elements<double>().data();
  double* out = result.elements<double>().data();
  const int64_t depth = windows.taps() * inputs;
  const int64_t columns = outputs / groups;
  parallel_ranges(threads, windows.count(), filter.count(), [&](int64_t begin, int64_t end) {
    std::vector<double> patches;
    for (int64_t first = begin; first < end; first += kPixelsAtOnce) {
      const int64_t rows = std::min(kPixelsAtOnce, end - first);
      patches.assign(rows * depth, 0);
      for (int64_t group = 0; group < groups; ++group) {
        for (int64_t row = 0; row < rows; ++row) {
          windows.for_each_tap(first + row, [&](int64_t tap, int64_t source) {
            std::copy_n(in + (((source * groups) + group) * inputs), inputs, &patches[(row * depth) + (tap * inputs)]);
          });
        }
        multiply_matrices({rows, depth, columns, patches.data(), depth, 1, weights + (group * columns), outputs,
                           out + (first * outputs) + (group * columns), outputs});
      }
    }
  });
  return result;
}

HostKernel prepare_float64_convolution(const HostNode& node) {
  require_float64(node);
  return [sliding = sliding_from_attributes(node)](HostCall& call) {
    return HostTensors{convolve_doubles(sliding, call.input(0), call.input(1), call.threads)};
  };
}

/// Each channel is divided by a power of `bias` plus `alpha` times the squares of its neighbours.
struct ResponseNormalization {
  int64_t radius;
  float bias;
  float alpha;
  float beta;

  void normalize(std::span<const float> in, std::span<float> out) const {
    const int64_t channels = std::ssize(in);
    const int64_t reach = std::min(radius, channels - 1);
    std::ranges::fill(out, 0);
    for (int64_t shift = -reach; shift <= reach; ++shift) {
      for (int64_t c = std::max<int64_t>(-shift, 0); c < std::min(channels, channels - shift); ++c)
        out[c] += in[c + shift] * in[c + shift];
    }
    // TensorFlow multiplies the squares by a band of ones, so one that is not finite gives NaN outside its reach.
    for (int64_t source = 0; source < channels; ++source) {
      if (std::isfinite(in[source] * in[source])) continue;
      std::fill(out.begin(), out.begin() + std::max<int64_t>(source - reach, 0), NAN);
      std::fill(out.begin() + std::min(source + reach + 1, channels), out.end(), NAN);
    }
    for (int64_t c = 0; c < channels; ++c) out[c] = in[c] / power_of(bias + (alpha * out[c]));
  }

  float power_of(float base) const {
    // Nearly all networks have one of these two exponents, and roots are far faster than powers.
    if (beta == 0.5F) return std::sqrt(base);
    return beta == 0.75F ? std::sqrt(base) * std::sqrt(std::sqrt(base)) : std::pow(base, beta);
  }

  HostTensors operator()(HostCall& call) const {
    const HostTensor& x = call.input(0);
    require(x.rank() == 4, "LRN: the input is not of rank 4");
    const HostTensor result = HostTensor::allocate(x.type, x.sizes);
    const std::span<const float> in = x.elements<float>();
    const std::span<float> out = result.elements<float>();
    const int64_t channels = x.sizes[3];
    parallel_ranges(call.threads, in.empty() ? 0 : x.count() / channels, 8 * channels * x.width(),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i)
                        normalize(in.subspan(i * channels, channels), out.subspan(i * channels, channels));
                    });
    return {result};
  }
};

HostKernel prepare_response_normalization(const HostNode& node) {
  const Attributes& attrs = node.attributes;
  require(attrs.type("T") == Type::Float32, "the native engine does not have the op for this type");
  const int64_t radius = attrs.integer("depth_radius");
  require(radius >= 0 && radius < kLargestSize / 2, "its radius is out of range");
  return ResponseNormalization{radius, attrs.real("bias"), attrs.real("alpha"), attrs.real("beta")};
}

}  // namespace

std::vector<HostOp> window_ops() {
  return {{"MaxPool AvgPool", prepare_unplanned_pooling},
          {"MaxPool3D AvgPool3D", prepare_volume_pooling},
          {"ExtractImagePatches", prepare_patches},
          {"Conv2D", prepare_float64_convolution},
          {"LRN", prepare_response_normalization}};
}

}  // namespace tfgraft::native
