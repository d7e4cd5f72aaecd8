// Elementwise ops of one tensor.

#include <algorithm>

#include "tfgraft/ops/fake_quant.h"
#include "tfgraft/ops/families.h"
#include "tfgraft/ops/kernels.h"

namespace tfgraft {
namespace {

template <auto Operation>
Tensor numeric(const Site& site, int /*output*/) {
  const Tensor& x = site.constant(0);
  return with_number_type(x.dtype(), [&]<class T>(T) {
    return map_elements<T>(x.dims(), [](T value) -> std::optional<T> { return Operation(value); }, x);
  });
}

template <auto Operation>
Tensor floating(const Site& site, int output) {
  return is_float(site.constant(0).dtype()) ? numeric<Operation>(site, output) : Tensor();
}

/// For functions that TensorFlow approximates in its own way at the edges of their range.
template <auto Operation>
Tensor tame(const Site& site, int output) {
  constexpr auto kChecked = []<class T>(T x) {
    const auto y = static_cast<T>(Operation(x));
    return std::isfinite(x) && std::isfinite(y) && (y != 0 || x == 0 || x == 1) ? std::optional<T>(y) : std::nullopt;
  };
  return floating<kChecked>(site, output);
}

constexpr auto kRelu = []<class T>(T x) {
  return std::isnan(x) || (x == 0 && std::signbit(x)) ? std::nullopt : std::optional<T>(std::max<T>(x, 0));
};

void cast_shape(const Site& site) {
  same_shape(site);
  // Sizes fit either index type.
  if (is_index(site.node.output().dtype())) site.outputs[0].symbolic = site.in(0).symbolic;
}

Tensor cast(const Site& site, int /*output*/) {
  const Tensor& x = site.constant(0);
  const DType to = site.node.output().dtype();
  if (x.dtype() == to) return x;
  if (!x.is_real() || !(is_float(to) || is_index(to) || to == DType::U8 || to == DType::Bool) ||
      site.node.flag("Truncate") || x.dtype() == DType::U64) {
    return {};
  }
  if (!is_float(x.dtype())) return Tensor::from_ints(to, x.dims(), x.ints());
  const std::vector<double> numbers = x.doubles();
  // A float that the integer type cannot hold converts as the hardware pleases.
  const double limit = std::ldexp(1.0, (8 * static_cast<int>(byte_width(to))) - 1);
  const double lowest = is_index(to) ? -limit : 0;
  const auto safe = [&](double number) {
    if (is_subnormal(static_cast<float>(number))) return false;
    return is_float(to) || to == DType::Bool || (number >= lowest && number < limit);
  };
  return std::ranges::all_of(numbers, safe) ? Tensor::from_doubles(to, x.dims(), numbers) : Tensor();
}

/// Each position of the channel axis has a range of its own.
int all_but_channel_axis(const Site& site, int input, int axis) {
  const bool is_last = site.node.op() == op::FakeQuantWithMinMaxVarsPerChannel;
  const int64_t channels = is_last ? site.rank(0) - 1 : site.node.integer("axis");
  return input == 0 && axis != channels ? axis : kMixes;
}

/// The quantised values, and then the two ends of their range, for the whole or for each channel.
void quantize_shape(const Site& site) {
  same_shape(site);
  const int64_t axis = site.node.integer("axis");
  Dims range;
  if (axis != -1) range = {site.in(0).dims ? site.dims(0)[normalize_axis(axis, site.rank(0))] : Dim()};
  site.set(range, 1);
  site.set(range, 2);
}

/// A cast to a narrower type spreads each element over a new last axis, and one to a wider type gathers the last axis.
void bitcast_shape(const Site& site) {
  const auto from = static_cast<int64_t>(byte_width(site.node.attr<DType>("T")));
  const auto to = static_cast<int64_t>(byte_width(site.node.output().dtype()));
  if (from == 0 || to == 0) return;
  Dims dims = site.dims(0);
  if (from > to) dims.emplace_back(from / to);
  if (from < to) {
    require(!dims.empty() && (!dims.back().is_number() || dims.back() == to / from));
    dims.pop_back();
  }
  site.set(std::move(dims));
}

int bitcast_axis(const Site& site, int /*input*/, int axis) { return axis < site.outputs[0].rank() ? axis : kMixes; }

constexpr OpEntry unary(std::string_view names, Precision precision, Tensor (*evaluate)(const Site&, int) = nullptr) {
  return {.names = names, .shape = same_shape, .evaluate = evaluate, .follow = same_axis, .precision = precision};
}

constexpr OpEntry kUnaryOps[] = {
    unary("Neg", Precision::Clear, numeric<[](auto x) { return -x; }>),
    unary("Abs", Precision::Clear, numeric<[](auto x) { return std::signbit(x) ? -x : x; }>),
    unary("Relu", Precision::Clear, numeric<kRelu>),
    unary("Square", Precision::DenyNarrowRange, numeric<[](auto x) { return x * x; }>),
    unary("Floor", Precision::Deny, floating<[](auto x) { return std::floor(x); }>),
    unary("Ceil", Precision::Deny, floating<[](auto x) { return std::ceil(x); }>),
    unary("Rint", Precision::Deny, floating<[](auto x) { return std::nearbyint(x); }>),
    unary("Sqrt", Precision::Infer, tame<[](auto x) { return std::sqrt(x); }>),
    unary("Rsqrt", Precision::DenyNarrowRange, tame<[](auto x) { return 1 / std::sqrt(x); }>),
    unary("Reciprocal Inv", Precision::DenyNarrowRange, tame<[](auto x) { return 1 / x; }>),
    unary("Exp", Precision::Deny, tame<[](auto x) { return std::exp(x); }>),
    unary("Log", Precision::Deny, tame<[](auto x) { return std::log(x); }>),
    unary("Sin", Precision::Deny, tame<[](auto x) { return std::sin(x); }>),
    unary("Cos", Precision::Deny, tame<[](auto x) { return std::cos(x); }>),
    unary("Tanh", Precision::Infer, tame<[](auto x) { return std::tanh(x); }>),
    unary("Sigmoid", Precision::Infer, tame<[](auto x) { return 1 / (1 + std::exp(-x)); }>),
    unary("LogicalNot", Precision::Neutral,
          [](const Site& site, int) {
            return map_elements<uint8_t>(site.sizes(), [](uint8_t x) { return x == 0; }, site.constant(0));
          }),
    unary("Relu6 Sign", Precision::Clear),
    unary("LeakyRelu Elu Selu Softplus Softsign Erf Erfc", Precision::Infer),
    unary("Round Expm1 Log1p Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Lgamma Digamma Erfinv", Precision::Deny),
    unary("BesselI0e BesselI1e", Precision::Deny),
    unary("IsNan IsInf IsFinite Invert Real Imag Conj Angle ComplexAbs Bucketize", Precision::Neutral),
    unary("AsString StringToNumber StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringLower "
          "StringUpper StringStrip StringLength StaticRegexReplace StaticRegexFullMatch RegexReplace DecodeBase64 "
          "EncodeBase64 RegexFullMatch",
          Precision::Neutral),
    unary("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars", Precision::Neutral, fake_quantize),
    {.names = "FakeQuantWithMinMaxVarsPerChannel",
     .shape = same_shape,
     .evaluate = fake_quantize,
     .follow = all_but_channel_axis},
    {.names = "Dequantize", .shape = same_shape, .follow = all_but_channel_axis},
    {.names = "Bitcast", .ranked = {0}, .shape = bitcast_shape, .follow = bitcast_axis},
    {.names = "Cast", .shape = cast_shape, .evaluate = cast, .follow = same_axis},
    {.names = "QuantizeV2", .shape = quantize_shape},
    {.names = "Requantize QuantizedRelu QuantizedRelu6", .shape = with_range<same_shape>},
    {.names = "ReluGrad Relu6Grad SigmoidGrad TanhGrad EluGrad SeluGrad SqrtGrad RsqrtGrad", .shape = same_shape},
};

}  // namespace

OpFamily unary_ops() { return kUnaryOps; }

}  // namespace tfgraft
