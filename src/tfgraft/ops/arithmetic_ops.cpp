// Elementwise ops of several inputs.

#include <algorithm>

#include "tfgraft/ops/equality.h"
#include "tfgraft/ops/families.h"
#include "tfgraft/ops/kernels.h"
#include "tfgraft/ops/layout.h"

namespace tfgraft {
namespace {

template <class T>
using Maybe = std::optional<T>;

void broadcast_shape(const Site& site) {
  Dims dims = site.dims(0);
  for (int slot = 1; slot < site.node.num_inputs(); ++slot) {
    if (dims != site.dims(slot)) dims = broadcast_dims(dims, site.dims(slot));
  }
  site.set(std::move(dims));
}

/// Also does the arithmetic on symbolic elements.
template <auto Operation>
void symbolic_shape(const Site& site) {
  broadcast_shape(site);
  if (!site.in(0).symbolic && !site.in(1).symbolic) return;
  const auto a = site.in(0).elements();
  const auto b = site.in(1).elements();
  auto result = site.outputs[0].elements();
  const auto lines_up = [&](const auto& side) { return side && (side->size() == 1 || side->size() == result->size()); };
  if (!result || !lines_up(a) || !lines_up(b)) return;
  for (size_t i = 0; i < result->size(); ++i) (*result)[i] = Operation((*a)[i % a->size()], (*b)[i % b->size()]);
  site.set_elements(*result);
}

void equality_shape(const Site& site) {
  if (compares_only_elements(site.node, site.in(0), site.in(1))) broadcast_shape(site);
}

template <auto Operation>
Tensor binary(const Site& site, int /*output*/) {
  const Ints sizes = site.sizes();
  const Tensor a = broadcast_to(site.constant(0), sizes);
  const Tensor b = broadcast_to(site.constant(1), sizes);
  if (!a || !b) return {};
  return with_number_type(a.dtype(), [&]<class T>(T) { return map_elements<T>(sizes, Operation, a, b); });
}

template <auto Operation>
Tensor logical(const Site& site, int /*output*/) {
  const Ints sizes = site.sizes();
  return map_elements<uint8_t>(
      sizes, [](uint8_t a, uint8_t b) { return Operation(a != 0, b != 0); }, broadcast_to(site.constant(0), sizes),
      broadcast_to(site.constant(1), sizes));
}

template <class T>
bool traps(T a, T b) {
  return std::is_integral_v<T> && (b == 0 || (b == -1 && a == std::numeric_limits<T>::min()));
}

constexpr auto kAdd = [](const auto& a, const auto& b) { return a + b; };
constexpr auto kSubtract = [](const auto& a, const auto& b) { return a - b; };
constexpr auto kMultiply = [](const auto& a, const auto& b) { return a * b; };
constexpr auto kDivide = []<class T>(T a, T b) { return traps(a, b) ? Maybe<T>() : Maybe<T>(a / b); };

constexpr auto kFloorDivide = []<class T>(T a, T b) -> Maybe<T> {
  if constexpr (std::is_integral_v<T>) {
    if (traps(a, b)) return {};
    return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  } else {
    return std::floor(a / b);
  }
};

constexpr auto kFloorModulo = []<class T>(T a, T b) -> Maybe<T> {
  if (traps(a, b)) return {};
  T rest{};
  if constexpr (std::is_integral_v<T>) {
    rest = a % b;
  } else {
    rest = std::fmod(a, b);
  }
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
};

/// Which of two zeros wins depends on how TensorFlow vectorised the loop.
template <bool Greatest>
constexpr auto kExtreme = []<class T>(T a, T b) -> Maybe<T> {
  if (std::isnan(a) || std::isnan(b) || (a == b && std::signbit(a) != std::signbit(b))) return {};
  return Greatest ? std::max(a, b) : std::min(a, b);
};

constexpr auto kPower = []<class T>(T a, T b) -> Maybe<T> {
  if (std::is_integral_v<T> || !(a > 0) || !std::isfinite(a) || !std::isfinite(b)) return {};
  return static_cast<T>(std::pow(a, b));
};

template <bool Greatest>
Dim extreme_dim(const Dim& a, const Dim& b) {
  if ((a - b).non_negative()) return Greatest ? a : b;
  if ((b - a).non_negative()) return Greatest ? b : a;
  return {};
}

constexpr OpEntry elementwise(std::string_view names, Precision precision,
                              Tensor (*evaluate)(const Site&, int) = nullptr,
                              void (*shape)(const Site&) = broadcast_shape) {
  return {.names = names,
          .ranked = Slots::all(),
          .shape = shape,
          .evaluate = evaluate,
          .follow = broadcast_axis,
          .precision = precision};
}

/// For ops that do not broadcast, but let a scalar stand for a whole input.
void same_or_scalar_shape(const Site& site) {
  Dims dims;
  for (const Fact* input : site.inputs) {
    if (input->rank() > 0) dims = dims.empty() ? *input->dims : agree(dims, *input->dims);
  }
  site.set(std::move(dims));
}

void add_n_shape(const Site& site) {
  auto& dims = site.outputs[0].dims;
  for (const Fact* input : site.inputs) {
    if (input->dims) dims = dims ? agree(*dims, *input->dims) : *input->dims;
  }
}

/// TensorFlow's order of summing more than two floats is its own.
Tensor add_n(const Site& site, int output) {
  if (site.inputs.size() == 1) return site.constant(0);
  return site.inputs.size() == 2 ? binary<kAdd>(site, output) : Tensor();
}

void bias_add_shape(const Site& site) {
  Dims dims = site.dims(0);
  require(dims.size() >= 2);
  Dim& channels = dims[channel_axis(site.node, site.rank(0))];
  channels = agree({channels}, site.dims(1, 1))[0];
  site.set(std::move(dims));
}

/// Select's condition is a scalar, a vector that picks rows, or of the full shape.
void select_shape(const Site& site) {
  Dims dims = agree(site.dims(1), site.dims(2));
  if (site.rank(0) == 1 && !dims.empty()) dims[0] = agree({dims[0]}, site.dims(0))[0];
  if (site.rank(0) > 1 || (site.rank(0) == 1 && dims.empty())) dims = agree(dims, site.dims(0));
  site.set(std::move(dims));
}

Tensor select(const Site& site, int /*output*/) {
  const Ints sizes = site.sizes();
  Ints condition_sizes = site.constant(0).dims();
  if (site.node.op() == op::Select) condition_sizes.resize(sizes.size(), 1);
  const Tensor condition = broadcast_to(site.constant(0).reshaped(condition_sizes), sizes);
  const Tensor chosen = broadcast_to(site.constant(1), sizes);
  const Tensor other = broadcast_to(site.constant(2), sizes);
  if (!chosen || !other || !chosen.is_plain()) return {};
  const size_t width = byte_width(chosen.dtype());
  std::string bytes;
  for (size_t i = 0; const char flag : condition.bytes())
    bytes += (flag ? chosen : other).bytes().substr(width * i++, width);
  return Tensor::from_bytes(chosen.dtype(), sizes, std::move(bytes));
}

constexpr OpEntry kArithmeticOps[] = {
    with_trait(Trait::Addition, elementwise("Add AddV2", Precision::Infer, binary<kAdd>, symbolic_shape<kAdd>)),
    elementwise("Sub", Precision::Infer, binary<kSubtract>, symbolic_shape<kSubtract>),
    elementwise("Mul", Precision::Infer, binary<kMultiply>, symbolic_shape<kMultiply>),
    elementwise("RealDiv Div", Precision::Infer, binary<kDivide>),
    elementwise("FloorDiv", Precision::Deny, binary<kFloorDivide>,
                symbolic_shape<[](const Dim& a, const Dim& b) { return floor_div(a, b); }>),
    elementwise("FloorMod", Precision::Deny, binary<kFloorModulo>,
                symbolic_shape<[](const Dim& a, const Dim& b) { return a - (floor_div(a, b) * b); }>),
    elementwise("Maximum", Precision::Clear, binary<kExtreme<true>>, symbolic_shape<extreme_dim<true>>),
    elementwise("Minimum", Precision::Clear, binary<kExtreme<false>>, symbolic_shape<extreme_dim<false>>),
    elementwise("Pow", Precision::Deny, binary<kPower>),
    elementwise("SquaredDifference", Precision::Deny, binary<[](auto a, auto b) { return (a - b) * (a - b); }>),
    with_trait(Trait::Comparison, elementwise("Equal", Precision::Neutral, binary<std::equal_to<>{}>, equality_shape)),
    with_trait(Trait::Comparison,
               elementwise("NotEqual", Precision::Neutral, binary<std::not_equal_to<>{}>, equality_shape)),
    with_trait(Trait::Comparison, elementwise("Less", Precision::Neutral, binary<std::less<>{}>)),
    with_trait(Trait::Comparison, elementwise("LessEqual", Precision::Neutral, binary<std::less_equal<>{}>)),
    with_trait(Trait::Comparison, elementwise("Greater", Precision::Neutral, binary<std::greater<>{}>)),
    with_trait(Trait::Comparison, elementwise("GreaterEqual", Precision::Neutral, binary<std::greater_equal<>{}>)),
    elementwise("LogicalAnd", Precision::Neutral, logical<[](bool a, bool b) { return a && b; }>),
    elementwise("LogicalOr", Precision::Neutral, logical<[](bool a, bool b) { return a || b; }>),
    with_trait(Trait::Select, elementwise("SelectV2", Precision::Clear, select)),
    elementwise("DivNoNan MulNoNan Xdivy Xlogy Xlog1py Atan2 Mod TruncateDiv TruncateMod", Precision::Deny),
    elementwise("ClipByValue", Precision::Clear, nullptr, same_or_scalar_shape),
    elementwise("StringJoin ApproximateEqual", Precision::Neutral, nullptr, same_or_scalar_shape),
    elementwise("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift Complex", Precision::Neutral),
    {.names = "Select",
     .trait = Trait::Select,
     .ranked = Slots::all(),
     .shape = select_shape,
     .evaluate = select,
     .follow = [](const Site&, int, int axis) { return axis; },
     .precision = Precision::Clear},
    {.names = "AddN", .shape = add_n_shape, .evaluate = add_n, .follow = broadcast_axis, .precision = Precision::Infer},
    {.names = "BiasAdd BiasAddV1",
     .ranked = {0},
     .shape = bias_add_shape,
     .evaluate = [](const Site& site,
                    int output) { return channels_first(site.node) ? Tensor() : binary<kAdd>(site, output); },
     .follow = [](const Site& site, int input,
                  int axis) { return input == 0 ? axis : channel_axis(site.node, site.rank(0)); },
     .precision = Precision::Infer},
};

}  // namespace

OpFamily arithmetic_ops() { return kArithmeticOps; }

}  // namespace tfgraft
