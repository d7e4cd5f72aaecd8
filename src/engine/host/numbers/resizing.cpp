// Resizing images of any number type, with channels last. Positions are worked out in float32 and in TensorFlow's
// order, since their rounding decides which pixels are read.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "engine/host/numbers/number_ops.h"
#include "engine/host/numbers/sampling_kernels.h"
#include "engine/host/tensors.h"
#include "program/errors.h"

namespace tfgraft::native {
namespace {

/// Four channels. With fewer left in a pixel, the rest spill into the next pixel, and are overwritten later.
using Quad = float __attribute__((vector_size(4 * sizeof(float))));
constexpr int64_t kQuad = 4;

Quad load_quad(const float* from) {
  Quad quad;
  std::memcpy(&quad, from, sizeof(quad));
  return quad;
}

struct ResizedAxis {
  int64_t input;
  int64_t output;
  bool aligns_corners;
  bool has_half_pixel_centres;

  float scale() const {
    const int64_t ends = aligns_corners && output > 1 ? 1 : 0;
    return static_cast<float>(input - ends) / static_cast<float>(output - ends);
  }
  float half() const { return has_half_pixel_centres ? 0.5F : 0; }
  /// Where the centre of an output pixel lies, if the input's pixels are at whole numbers.
  float position(int64_t pixel) const { return ((static_cast<float>(pixel) + half()) * scale()) - half(); }
  int64_t inside(int64_t pixel) const { return std::clamp<int64_t>(pixel, 0, input - 1); }
  int64_t inside(float pixel) const { return inside(static_cast<int64_t>(pixel)); }
};

/// An input pixel, and its weight in an output pixel.
struct Tap {
  int64_t pixel;
  float weight;
};
using Taps = std::vector<Tap>;

void add_nearest_tap(const ResizedAxis& axis, int64_t pixel, Taps& taps) {
  const float position = (static_cast<float>(pixel) + axis.half()) * axis.scale();
  taps.push_back({axis.inside(axis.aligns_corners ? std::round(position) : std::floor(position)), 1});
}

void add_linear_taps(const ResizedAxis& axis, int64_t pixel, Taps& taps) {
  const float position = axis.position(pixel);
  const float share = position - std::floor(position);
  taps.push_back({axis.inside(std::floor(position)), 1 - share});
  taps.push_back({axis.inside(std::ceil(position)), share});
}

/// Keys's cubic convolution. With half-pixel centres, the taps outside the image give their weight to the others.
void add_cubic_taps(const ResizedAxis& axis, int64_t pixel, Taps& taps) {
  // TensorFlow looks the weights up in a table with this many steps between pixels.
  constexpr double kSteps = 1024;
  const double a = axis.has_half_pixel_centres ? -0.5 : -0.75;
  const float position = axis.position(pixel);
  const double share = std::nearbyint((position - std::floor(position)) * kSteps) / kSteps;
  float total = 0;
  for (const int offset : {-1, 0, 1, 2}) {
    const int64_t source = static_cast<int64_t>(std::floor(position)) + offset;
    const double x = std::abs(offset - share);
    const double weight = x <= 1 ? (((a + 2) * x - (a + 3)) * x * x) + 1 : a * (x - 1) * (x - 2) * (x - 2);
    const bool is_dropped = axis.has_half_pixel_centres && source != axis.inside(source);
    total += taps.emplace_back(Tap{axis.inside(source), is_dropped ? 0 : static_cast<float>(weight)}).weight;
  }
  if (!axis.has_half_pixel_centres || total == 0) return;
  for (Tap& tap : std::span(taps).last(4)) tap.weight /= total;
}

/// Each input pixel counts by the share of the output pixel that it covers.
void add_area_taps(const ResizedAxis& axis, int64_t pixel, Taps& taps) {
  const float start = static_cast<float>(pixel) * axis.scale();
  const float end = static_cast<float>(pixel + 1) * axis.scale();
  // Aligned corners squeeze one input pixel to no width.
  if (axis.scale() == 0) taps.push_back({0, 1});
  for (auto source = static_cast<int64_t>(start); source < static_cast<int64_t>(std::ceil(end)); ++source) {
    const float covered = std::min(static_cast<float>(source + 1), end) - std::max(static_cast<float>(source), start);
    taps.push_back({axis.inside(source), covered / axis.scale()});
  }
}

/// One axis of ScaleAndTranslate, which `tf.image.resize` uses to antialias.
struct FilteredAxis {
  const SamplingKernel& kernel;
  bool antialiases;
  float scale;
  float translation;

  /// A pixel whose centre lies outside the image has no taps, and so is zero.
  void operator()(const ResizedAxis& axis, int64_t pixel, Taps& taps) const {
    const float step = 1 / scale;
    const float centre = ((static_cast<float>(pixel) + 0.5F) * step) - (step * translation);
    if (!(centre >= 0 && centre <= static_cast<float>(axis.input))) return;
    const float stretch = antialiases ? std::max(step, 1.0F) : 1;
    const float reach = std::min(kernel.radius * stretch, static_cast<float>(axis.input) + 1);
    const size_t first = taps.size();
    float total = 0;
    for (int64_t source = axis.inside(std::ceil(centre - reach - 0.5F));
         source <= axis.inside(std::floor(centre + reach - 0.5F)); ++source) {
      const float distance = std::abs((static_cast<float>(source) + 0.5F - centre) * (1 / stretch));
      total += taps.emplace_back(Tap{source, kernel.weight(distance)}).weight;
    }
    const bool has_weight = std::abs(total) >= 1000 * std::numeric_limits<float>::min();
    for (Tap& tap : std::span(taps).subspan(first)) tap.weight = has_weight ? tap.weight / total : 0;
  }
};

using TapMaker = std::function<void(const ResizedAxis& axis, int64_t pixel, Taps& taps)>;

/// The taps of every output pixel along one axis.
class AxisTaps {
 public:
  AxisTaps(const ResizedAxis& axis, const TapMaker& add_taps) {
    for (int64_t pixel = 0; pixel < axis.output; ++pixel) {
      add_taps(axis, pixel, taps_);
      starts_.push_back(taps_.size());
    }
  }
  std::span<const Tap> operator[](int64_t pixel) const {
    return {taps_.data() + starts_[pixel], starts_[pixel + 1] - starts_[pixel]};
  }

 private:
  Taps taps_;
  std::vector<size_t> starts_{0};
};

struct Resizing {
  const HostTensor& x;
  const HostTensor& result;
  AxisTaps down;
  AxisTaps across;

  int64_t channels() const { return x.sizes[3]; }
  /// The start of an input row, in the image that an output row belongs to.
  const char* source_row(int64_t output_row, const Tap& tap) const {
    return x.data + (((output_row / result.sizes[1] * x.sizes[1]) + tap.pixel) * x.sizes[2] * channels() * x.width());
  }
};

void pick_rows(const Resizing& resizing, int64_t begin, int64_t end) {
  const int64_t width = resizing.result.sizes[2];
  const int64_t pixel_bytes = resizing.channels() * resizing.x.width();
  char* out = resizing.result.data + (begin * width * pixel_bytes);
  for (int64_t row = begin; row < end; ++row) {
    const char* in = resizing.source_row(row, resizing.down[row % resizing.result.sizes[1]].front());
    for (int64_t x = 0; x < width; ++x)
      out = std::copy_n(in + (resizing.across[x].front().pixel * pixel_bytes), pixel_bytes, out);
  }
}

/// Input rows as floats, resized along their length. The last few are kept, since the next output row reads them too.
template <bool IsLinear>
class StretchedRows {
 public:
  explicit StretchedRows(const Resizing& resizing)
      : resizing_(resizing),
        to_floats_(conversion_between(resizing.x.type, Type::Float32)),
        floats_((resizing.x.sizes[2] * resizing.channels()) + kQuad) {}

  /// Valid while no more than three other rows are asked for.
  const float* of(const char* source) {
    const auto is_older = [](const Kept& a, const Kept& b) { return a.last_use < b.last_use; };
    auto kept = std::ranges::find(kept_, source, &Kept::source);
    if (kept == kept_.end()) {
      kept = std::ranges::min_element(kept_, is_older);
      kept->source = source;
      kept->numbers.resize((resizing_.result.sizes[2] * resizing_.channels()) + kQuad);
      to_floats_(source, reinterpret_cast<char*>(floats_.data()), std::ssize(floats_) - kQuad);
      stretch(kept->numbers.data());
    }
    kept->last_use = ++uses_;
    return kept->numbers.data();
  }

 private:
  struct Kept {
    const char* source = nullptr;
    int64_t last_use = 0;
    std::vector<float> numbers;
  };

  void stretch(float* out) const {
    const int64_t channels = resizing_.channels();
    const int64_t width = resizing_.result.sizes[2];
    // The last quad spills into the next pixel, so it goes first.
    for (int64_t c = (channels - 1) / kQuad * kQuad; c >= 0; c -= kQuad) {
      const float* in = floats_.data() + c;
      const Tap* pair = resizing_.across[0].data();
      for (int64_t x = 0; x < width; ++x) {
        Quad sum{};
        if constexpr (IsLinear) {
          const Quad left = load_quad(in + (pair[2 * x].pixel * channels));
          sum = left + ((load_quad(in + (pair[(2 * x) + 1].pixel * channels)) - left) * pair[(2 * x) + 1].weight);
        } else {
          for (const Tap tap : resizing_.across[x]) sum += load_quad(in + (tap.pixel * channels)) * tap.weight;
        }
        std::memcpy(out + (x * channels) + c, &sum, sizeof(sum));
      }
    }
  }

  const Resizing& resizing_;
  Conversion to_floats_;
  std::vector<float> floats_;
  std::array<Kept, 4> kept_;
  int64_t uses_ = 0;
};

/// A bilinear result has TensorFlow's bits, since it is rounded in the same order.
template <bool IsLinear>
void blend_rows(const Resizing& resizing, int64_t begin, int64_t end) {
  StretchedRows<IsLinear> rows(resizing);
  const int64_t length = resizing.result.sizes[2] * resizing.channels();
  for (int64_t row = begin; row < end; ++row) {
    const std::span<const Tap> taps = resizing.down[row % resizing.result.sizes[1]];
    float* out = reinterpret_cast<float*>(resizing.result.data) + (row * length);
    if constexpr (IsLinear) {
      const float* top = rows.of(resizing.source_row(row, taps[0]));
      std::transform(top, top + length, rows.of(resizing.source_row(row, taps[1])), out,
                     [share = taps[1].weight](float a, float b) { return a + ((b - a) * share); });
    } else {
      std::fill_n(out, length, 0);
      for (const Tap tap : taps) {
        std::transform(out, out + length, rows.of(resizing.source_row(row, tap)), out,
                       [=](float sum, float number) { return sum + (number * tap.weight); });
      }
    }
  }
}

/// The first two inputs are the images and their new sides.
struct Resizer {
  Type type;
  Type result_type = Type::Float32;
  void (*make_rows)(const Resizing& resizing, int64_t begin, int64_t end) = blend_rows<false>;
  bool aligns_corners = false;
  bool has_half_pixel_centres = false;

  static Resizer of(const HostNode& node) {
    const Type type = node.attributes.type("T");
    require(type != Type::Bool, "the native engine does not have the op for this type");
    conversion_between(type, Type::Float32);
    return {type};
  }

  HostTensors resize(const HostCall& call, const TapMaker& down, const TapMaker& across) const {
    // Past this, float32 cannot tell neighbouring pixels apart.
    constexpr int64_t kLongestSide = int64_t{1} << 24;
    const HostTensor& x = call.input(0);
    require(x.type == type && x.rank() == 4 && x.sizes[3] > 0, "the input is not a batch of images with channels");
    require(call.input(1).sizes == Sizes{2}, "the new size is not a height and a width");
    const Sizes sides = call.input(1).ints();
    for (const int64_t side : {x.sizes[1], x.sizes[2], sides[0], sides[1]}) {
      require(side > 0, "an image to resize is empty");
      if (side >= kLongestSide) throw CodedError(Code::ResourceExhausted, "an image's sides must be under 16,777,216");
    }
    const HostTensor result =
        HostTensor::allocate(result_type, joined({{x.sizes[0]}, requested({sides[0], sides[1], x.sizes[3]})}));
    if (result.count() == 0) return {result};
    const Resizing resizing{x, result, AxisTaps({x.sizes[1], sides[0], aligns_corners, has_half_pixel_centres}, down),
                            AxisTaps({x.sizes[2], sides[1], aligns_corners, has_half_pixel_centres}, across)};
    parallel_ranges(call.threads, x.sizes[0] * sides[0], sides[1] * x.sizes[3] * result.width(),
                    [&](int64_t begin, int64_t end) { make_rows(resizing, begin, end); });
    return {result};
  }
};

template <auto AddTaps, auto MakeRows>
HostKernel prepare_resizing(const HostNode& node) {
  Resizer resizer = Resizer::of(node);
  resizer.make_rows = MakeRows;
  if (node.op == "ResizeNearestNeighbor") resizer.result_type = resizer.type;
  resizer.aligns_corners = node.attributes.flag("align_corners");
  resizer.has_half_pixel_centres =
      node.attributes.has("half_pixel_centers") && node.attributes.flag("half_pixel_centers");
  require(!resizer.aligns_corners || !resizer.has_half_pixel_centres,
          "corners cannot be aligned with pixels at half positions");
  return [=](HostCall& call) { return resizer.resize(call, AddTaps, AddTaps); };
}

HostKernel prepare_filtered_resizing(const HostNode& node) {
  return [resizer = Resizer::of(node), kernel = sampling_kernel_named(node.attributes.text("kernel_type")),
          antialiases = node.attributes.flag("antialias")](HostCall& call) {
    require(call.input(2).sizes == Sizes{2} && call.input(3).sizes == Sizes{2},
            "the scale or the translation is not two numbers");
    const std::span<const float> scales = call.input(2).elements<float>();
    const std::span<const float> shifts = call.input(3).elements<float>();
    require(scales[0] > 0 && scales[1] > 0, "a scale is not positive");
    return resizer.resize(call, FilteredAxis{kernel, antialiases, scales[0], shifts[0]},
                          FilteredAxis{kernel, antialiases, scales[1], shifts[1]});
  };
}

bool has_sides_as_data(const HostNode& node, int /*output*/) { return node.input_count() < 2 || !node.constants[1]; }

}  // namespace

std::vector<HostOp> resizing_ops() {
  return {{"ResizeNearestNeighbor", prepare_resizing<add_nearest_tap, pick_rows>, has_sides_as_data},
          {"ResizeBilinear", prepare_resizing<add_linear_taps, blend_rows<true>>, has_sides_as_data},
          {"ResizeBicubic", prepare_resizing<add_cubic_taps, blend_rows<false>>, has_sides_as_data},
          {"ResizeArea", prepare_resizing<add_area_taps, blend_rows<false>>, has_sides_as_data},
          {"ScaleAndTranslate", prepare_filtered_resizing, has_sides_as_data}};
}

}  // namespace tfgraft::native
