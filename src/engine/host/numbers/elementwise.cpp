// Elementwise ops on float64 and on small integers, and SelectV2 on any type.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "engine/host/broadcasting.h"
#include "engine/host/numbers/number_ops.h"
#include "kernels/kernels.h"

namespace tfgraft::native {
namespace {

template <class Number, class Function>
HostKernel unary_kernel(Function function) {
  return [=](HostCall& call) { return HostTensors{map_elements<Number>(call.input(0), call.threads, function)}; };
}

template <class Number, class Function>
HostKernel binary_kernel(Function function) {
  return [=](HostCall& call) {
    return HostTensors{map_pairs<Number>(call.input(0), call.input(1), call.threads, function)};
  };
}

// These two are for cheap functions of any unplanned type, each of which gets loops of its own.

template <auto Function>
HostKernel any_unary(const HostNode& node) {
  return with_unplanned_type(node.attributes.type("T"),
                             []<class Number>(Number) { return unary_kernel<Number>(Function); });
}

template <auto Function>
HostKernel any_binary(const HostNode& node) {
  require(!node.attributes.has("incompatible_shape_error") || node.attributes.flag("incompatible_shape_error"),
          "it compares shapes too");
  return with_unplanned_type(node.attributes.type("T"),
                             []<class Number>(Number) { return binary_kernel<Number>(Function); });
}

// These two are for float64.

template <auto Function>
HostKernel float64_unary(const HostNode& node) {
  require_float64(node);
  return unary_kernel<double>(Function);
}

template <auto Function>
HostKernel float64_binary(const HostNode& node) {
  require_float64(node);
  return binary_kernel<double>(Function);
}

constexpr auto kWrappingSum = []<class Number>(Number a, Number b) -> Number { return a + b; };
constexpr auto kWrappingProduct = []<class Number>(Number a, Number b) -> Number { return a * b; };
constexpr auto kWrappingDifference = []<class Number>(Number a, Number b) -> Number { return a - b; };
constexpr auto kRectified = []<class Number>(Number x) { return std::max<Number>(x, 0); };
constexpr auto kRectifiedToSix = []<class Number>(Number x) { return std::clamp<Number>(x, 0, 6); };
constexpr auto kAlwaysZero = []<class Number>(Number) { return Number{0}; };
constexpr auto kAlwaysOne = []<class Number>(Number) { return Number{1}; };
constexpr auto kSquaredDistance = [](double a, double b) { return (a - b) * (a - b); };
constexpr auto kMagnitude = [](double x) { return std::abs(x); };
constexpr auto kSquared = [](double x) { return x * x; };
constexpr auto kInverted = [](double x) { return 1 / x; };
constexpr auto kTellsNan = [](double x) { return std::isnan(x); };
constexpr auto kTellsInfinite = [](double x) { return std::isinf(x); };
constexpr auto kTellsFinite = [](double x) { return std::isfinite(x); };

double softplus_of(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double selu_of(double x) {
  constexpr double kScale = 1.0507009873554805;
  constexpr double kAlpha = 1.6732632423543773;
  return x < 0 ? kScale * kAlpha * std::expm1(x) : kScale * x;
}

double floor_mod_of(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/// A function of float64 that costs far more than its call, and so shares one loop with the others.
template <class Signature>
struct DearFunction {
  std::string_view op;
  Signature* function;
};

constexpr DearFunction<double(double)> kDearUnary[] = {
    {"Sign", [](double x) { return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x); }},
    {"Floor", [](double x) { return std::floor(x); }},
    {"Ceil", [](double x) { return std::ceil(x); }},
    {"Round", [](double x) { return std::nearbyint(x); }},
    {"Rint", [](double x) { return std::nearbyint(x); }},
    {"Sqrt", [](double x) { return std::sqrt(x); }},
    {"Rsqrt", [](double x) { return 1 / std::sqrt(x); }},
    {"Expm1", [](double x) { return std::expm1(x); }},
    {"Log", [](double x) { return std::log(x); }},
    {"Log1p", [](double x) { return std::log1p(x); }},
    {"Elu", [](double x) { return x < 0 ? std::expm1(x) : x; }},
    {"Selu", selu_of},
    {"Softplus", softplus_of},
    {"Softsign", [](double x) { return x / (1 + std::abs(x)); }},
    {"Erf", [](double x) { return std::erf(x); }},
    {"Erfc", [](double x) { return std::erfc(x); }},
    {"Sin", [](double x) { return std::sin(x); }},
    {"Cos", [](double x) { return std::cos(x); }},
    {"Tan", [](double x) { return std::tan(x); }},
    {"Asin", [](double x) { return std::asin(x); }},
    {"Acos", [](double x) { return std::acos(x); }},
    {"Atan", [](double x) { return std::atan(x); }},
    {"Sinh", [](double x) { return std::sinh(x); }},
    {"Cosh", [](double x) { return std::cosh(x); }},
    {"Asinh", [](double x) { return std::asinh(x); }},
    {"Acosh", [](double x) { return std::acosh(x); }},
    {"Atanh", [](double x) { return std::atanh(x); }},
};

constexpr DearFunction<double(double, double)> kDearBinary[] = {
    {"DivNoNan", [](double a, double b) { return b == 0 ? 0 : a / b; }},
    {"MulNoNan", [](double a, double b) { return b == 0 ? 0 : a * b; }},
    {"Xdivy", [](double a, double b) { return a == 0 ? a : a / b; }},
    {"Xlogy", [](double a, double b) { return a == 0 ? a : a * std::log(b); }},
    {"FloorDiv", [](double a, double b) { return std::floor(a / b); }},
    {"FloorMod", floor_mod_of},
    {"Mod", [](double a, double b) { return std::fmod(a, b); }},
    {"TruncateMod", [](double a, double b) { return std::fmod(a, b); }},
    {"Pow", [](double a, double b) { return std::pow(a, b); }},
    {"Atan2", [](double a, double b) { return std::atan2(a, b); }},
};

HostKernel prepare_dear_unary(const HostNode& node) {
  require_float64(node);
  return unary_kernel<double>(std::ranges::find(kDearUnary, node.op, &DearFunction<double(double)>::op)->function);
}

HostKernel prepare_dear_binary(const HostNode& node) {
  require_float64(node);
  return binary_kernel<double>(
      std::ranges::find(kDearBinary, node.op, &DearFunction<double(double, double)>::op)->function);
}

template <Operation Function>
HostKernel prepare_vectorised_unary(const HostNode& node) {
  require_float64(node);
  return [loop = best_kernels().of_doubles(Function)](HostCall& call) {
    const double* in = call.input(0).elements<double>().data();
    const HostTensor result = HostTensor::allocate(Type::Float64, call.input(0).sizes);
    double* out = result.elements<double>().data();
    parallel_ranges(call.threads, result.count(), 2 * sizeof(double),
                    [=](int64_t begin, int64_t end) { loop(in + begin, out + begin, end - begin); });
    return HostTensors{result};
  };
}

HostKernel prepare_float64_leaky_relu(const HostNode& node) {
  require_float64(node);
  return unary_kernel<double>(
      [alpha = double{node.attributes.real("alpha")}](double x) { return x > 0 ? x : x * alpha; });
}

HostKernel prepare_unplanned_bias(const HostNode& node) {
  require_channels_last(node);
  return [add = any_binary<kWrappingSum>(node)](HostCall& call) {
    require(call.input(0).rank() >= 2 && call.input(1).sizes == Sizes{call.input(0).sizes.back()},
            "BiasAdd: the bias does not have one number for each channel");
    return add(call);
  };
}

HostTensors add_all_doubles(HostCall& call) {
  HostTensor sum = call.input(0);
  for (const HostTensor& term : std::span(call.inputs).subspan(1)) {
    require(term.sizes == sum.sizes, "AddN: the inputs have different shapes");
    sum = map_pairs<double>(sum, term, call.threads, kWrappingSum);
  }
  return {sum};
}

HostKernel prepare_unplanned_clip(const HostNode& node) {
  return with_unplanned_type(node.attributes.type("T"), [&]<class Number>(Number) {
    const auto low = node.constant(1).scalar<Number>();
    const auto high = node.constant(2).scalar<Number>();
    require(node.constant(1).rank() == 0 && node.constant(2).rank() == 0 && low <= high,
            "its bounds are not constant scalars in order");
    return unary_kernel<Number>([=](Number x) { return std::clamp(x, low, high); });
  });
}

template <size_t Width>
void select_run(const HostCall& call, const Broadcast::Run& run, char* out) {
  const char* conditions = call.input(0).data + run.starts[0];
  const char* chosen = call.input(1).data + (run.starts[1] * Width);
  const char* others = call.input(2).data + (run.starts[2] * Width);
  const auto [condition_step, chosen_step, other_step] = run.steps;
  for (int64_t i = 0; i < run.count; ++i) {
    const std::array both{others + (i * other_step * Width), chosen + (i * chosen_step * Width)};
    std::memcpy(out + ((run.first + i) * Width), both[conditions[i * condition_step] != 0 ? 1 : 0], Width);
  }
}

HostTensors select_broadcasting(HostCall& call) {
  const Type type = call.input(1).type;
  require(call.input(0).type == Type::Bool && call.input(2).type == type && type != Type::List,
          "an input has the wrong type");
  const Broadcast broadcast({call.input(0).sizes, call.input(1).sizes, call.input(2).sizes});
  const HostTensor result = HostTensor::allocate(type, broadcast.sizes());
  constexpr std::array kByWidth{select_run<1>, select_run<2>, select_run<4>, select_run<8>, select_run<16>};
  const auto select = kByWidth.at(std::countr_zero(static_cast<uint64_t>(result.width())));
  broadcast.for_each_run(call.threads, 3 * result.width(),
                         [&](const Broadcast::Run& run) { select(call, run, result.data); });
  return {result};
}

HostKernel prepare_selection(const HostNode& node) {
  require(node.attributes.type("T") != Type::List, "it selects among lists");
  return select_broadcasting;
}

}  // namespace

std::vector<HostOp> unplanned_elementwise_ops() {
  std::vector<HostOp> ops{
      {"Add AddV2", any_binary<kWrappingSum>},
      {"Sub", any_binary<kWrappingDifference>},
      {"Mul", any_binary<kWrappingProduct>},
      {"Maximum", any_binary<kLargerOrNan>},
      {"Minimum", any_binary<kSmallerOrNan>},
      {"Equal", any_binary<std::equal_to<>{}>},
      {"NotEqual", any_binary<std::not_equal_to<>{}>},
      {"Less", any_binary<std::less<>{}>},
      {"LessEqual", any_binary<std::less_equal<>{}>},
      {"Greater", any_binary<std::greater<>{}>},
      {"GreaterEqual", any_binary<std::greater_equal<>{}>},
      {"Relu", any_unary<kRectified>},
      {"Relu6", any_unary<kRectifiedToSix>},
      {"ZerosLike", any_unary<kAlwaysZero>},
      {"OnesLike", any_unary<kAlwaysOne>},
      {"BiasAdd", prepare_unplanned_bias},
      {"ClipByValue", prepare_unplanned_clip},
      {"SelectV2", prepare_selection},

      {"AddN", for_float64<add_all_doubles>},
      {"LeakyRelu", prepare_float64_leaky_relu},
      {"Div RealDiv", float64_binary<std::divides<>{}>},
      {"SquaredDifference", float64_binary<kSquaredDistance>},

      {"Exp", prepare_vectorised_unary<Operation::Exp>},
      {"Sigmoid", prepare_vectorised_unary<Operation::Sigmoid>},
      {"Tanh", prepare_vectorised_unary<Operation::Tanh>},
      {"Neg", float64_unary<std::negate<>{}>},
      {"Abs", float64_unary<kMagnitude>},
      {"Square", float64_unary<kSquared>},
      {"Reciprocal Inv", float64_unary<kInverted>},
      {"IsNan", float64_unary<kTellsNan>},
      {"IsInf", float64_unary<kTellsInfinite>},
      {"IsFinite", float64_unary<kTellsFinite>},
  };
  for (const auto& each : kDearUnary) ops.push_back({each.op, prepare_dear_unary});
  for (const auto& each : kDearBinary) ops.push_back({each.op, prepare_dear_binary});
  return ops;
}

}  // namespace tfgraft::native
