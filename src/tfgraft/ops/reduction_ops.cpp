// Ops that combine the elements along some axes.

#include <algorithm>
#include <concepts>

#include "tfgraft/ops/families.h"
#include "tfgraft/ops/kernels.h"

namespace tfgraft {
namespace {

std::vector<bool> reduced_axes(const Site& site) {
  std::vector<bool> reduced(site.rank(0));
  for (const int64_t axis : site.ints(1)) {
    const int index = normalize_axis(axis, site.rank(0));
    require(!reduced[index]);
    reduced[index] = true;
  }
  return reduced;
}

void reduce_shape(const Site& site) {
  const std::vector<bool> reduced = reduced_axes(site);
  Dims dims;
  for (size_t axis = 0; axis < reduced.size(); ++axis) {
    if (!reduced[axis] || site.node.flag("keep_dims")) dims.push_back(reduced[axis] ? 1 : site.dims(0)[axis]);
  }
  if (site.node.op() == op::Prod && site.in(0).symbolic && product(dims) == 1) {
    site.set_elements({product(*site.in(0).symbolic)});
  }
  site.set(std::move(dims));
}

int reduce_axis(const Site& site, int input, int axis) {
  const std::vector<bool> reduced = reduced_axes(site);
  if (input != 0 || reduced[axis]) return kMixes;
  return site.node.flag("keep_dims") ? axis
                                     : static_cast<int>(std::count(reduced.begin(), reduced.begin() + axis, false));
}

/// The input with the reduced axes last, so that each output element comes from one run of it.
Tensor in_runs(const Site& site) {
  const std::vector<bool> reduced = reduced_axes(site);
  Ints permutation;
  for (const bool last : {false, true}) {
    for (int axis = 0; axis < site.rank(0); ++axis) {
      if (reduced[axis] == last) permutation.push_back(axis);
    }
  }
  return transpose(site.constant(0), permutation);
}

/// Whether some order of summing or multiplying the floats would overflow or underflow on the way, as TensorFlow's may.
template <std::floating_point T>
bool may_leave_range(Symbol op, std::span<const T> run) {
  T total = 0;
  T largest_product = 1;
  T smallest_product = 1;
  for (const T x : run) {
    const T magnitude = std::abs(x);
    total += magnitude;
    if (magnitude > 1) largest_product *= magnitude;
    if (x != 0 && magnitude < 1) smallest_product *= magnitude;
  }
  if (op == op::Prod) return !std::isnormal(largest_product) || !std::isnormal(smallest_product);
  return op.is_any({op::Sum, op::Mean}) && !std::isfinite(total);
}

/// Doubles have no wider type to be summed in, so a sum whose terms cancel depends on their order.
bool cancels_in_double(Symbol op, std::span<const double> run, double result) {
  constexpr double kLeastShare = 1e-9;
  return op.is_any({op::Sum, op::Mean}) &&
         std::ranges::any_of(run, [&](double x) { return std::abs(result) < kLeastShare * std::abs(x); });
}

template <class T, class Result = T, class Reduce>
Tensor reduce_runs(const Site& site, Reduce&& reduce) {
  const Tensor runs = in_runs(site);
  const auto all = runs.as<T>();
  const auto awkward = [](T x) { return !std::isfinite(x) || is_subnormal(x) || (x == 0 && std::signbit(x)); };
  if (all.empty() || std::ranges::any_of(all, awkward)) return {};
  bool declined = false;
  const Tensor result = Tensor::build<Result>(site.sizes(), [&](std::span<Result> out) {
    const size_t length = all.size() / out.size();
    for (size_t i = 0; i < out.size(); ++i) {
      const auto run = all.subspan(i * length, length);
      out[i] = reduce(run);
      if constexpr (std::floating_point<T>) declined |= is_subnormal(out[i]) || may_leave_range(site.node.op(), run);
      if constexpr (std::same_as<T, double>) declined |= cancels_in_double(site.node.op(), run, out[i]);
    }
  });
  return declined ? Tensor() : result;
}

template <auto Reduce>
Tensor reduce_numbers(const Site& site, int /*output*/) {
  return with_number_type(site.constant(0).dtype(), [&]<class T>(T) { return reduce_runs<T>(site, Reduce); });
}

/// Floats are accumulated in double, which is at least as close to the true result as any order of TensorFlow's.
template <class T>
using Accumulator = std::conditional_t<std::is_floating_point_v<T>, double, T>;

constexpr auto kSum = []<class T>(std::span<const T> run) {
  Accumulator<T> sum = 0;
  for (const T x : run) sum += x;
  return sum;
};
constexpr auto kProduct = []<class T>(std::span<const T> run) {
  Accumulator<T> result = 1;
  for (const T x : run) result *= x;
  return result;
};

Tensor mean(const Site& site, int output) {
  constexpr auto kMean = [](auto run) { return static_cast<double>(kSum(run)) / static_cast<double>(run.size()); };
  return is_float(site.constant(0).dtype()) ? reduce_numbers<kMean>(site, output) : Tensor();
}

template <bool All>
Tensor reduce_flags(const Site& site, int /*output*/) {
  return reduce_runs<uint8_t, bool>(site, [](std::span<const uint8_t> run) {
    const auto falses = std::ranges::count(run, 0);
    return All ? falses == 0 : falses < std::ssize(run);
  });
}

constexpr OpEntry reduction(std::string_view names, Precision precision,
                            Tensor (*evaluate)(const Site&, int) = nullptr) {
  return {.names = names,
          .ranked = {0},
          .constants = {1},
          .shape = reduce_shape,
          .evaluate = evaluate,
          .follow = reduce_axis,
          .precision = precision};
}

int all_but_last_axis(const Site& site, int input, int axis) {
  return input == 0 && axis + 1 < site.rank(0) ? axis : kMixes;
}

/// Replaces the last dimension of input 0, in every output.
void resize_last(const Site& site, const Dim& size) {
  Dims dims = site.dims(0);
  require(!dims.empty());
  dims.back() = size;
  for (Fact& output : site.outputs) output.dims = dims;
}

constexpr OpEntry kReductionOps[] = {
    reduction("Sum", Precision::Deny, reduce_numbers<kSum>),
    reduction("Prod", Precision::Deny, reduce_numbers<kProduct>),
    reduction("Mean", Precision::Deny, mean),
    reduction("Max", Precision::Clear, reduce_numbers<[](auto run) { return std::ranges::max(run); }>),
    reduction("Min", Precision::Clear, reduce_numbers<[](auto run) { return std::ranges::min(run); }>),
    reduction("All", Precision::Neutral, reduce_flags<true>),
    reduction("Any", Precision::Neutral, reduce_flags<false>),
    reduction("EuclideanNorm ArgMax ArgMin", Precision::Deny),
    reduction("ReduceJoin", Precision::Neutral),
    {.names = "Cumsum Cumprod CumulativeLogsumexp",
     .shape = same_shape,
     .follow =
         [](const Site& site, int input, int axis) {
           return input == 0 && site.constant(1) && normalize_axis(site.scalar(1), site.rank(0)) != axis ? axis
                                                                                                         : kMixes;
         },
     .precision = Precision::Deny},
    {.names = "Softmax LogSoftmax", .shape = same_shape, .follow = all_but_last_axis, .precision = Precision::Deny},
    {.names = "TopKV2",
     .ranked = {0},
     .shape = [](const Site& site) { resize_last(site, site.elements(1, 1)[0]); },
     .follow = all_but_last_axis,
     .precision = Precision::Deny},
    {.names = "NthElement",
     .ranked = {0},
     .shape =
         [](const Site& site) {
           require(site.rank(0) > 0);
           site.set(Dims(site.dims(0).begin(), site.dims(0).end() - 1));
         },
     .follow = all_but_last_axis},
    {.names = "InTopKV2", .shape = [](const Site& site) { site.set(site.dims(1, 1)); }},
    {.names = "InvertPermutation", .shape = [](const Site& site) { site.set(site.dims(0, 1)); }},
    {.names = "RFFT",
     .ranked = {0},
     .shape = [](const Site& site) { resize_last(site, floor_div(site.elements(1, 1)[0], 2) + 1); },
     .follow = all_but_last_axis},
    {.names = "IRFFT",
     .ranked = {0},
     .shape = [](const Site& site) { resize_last(site, site.elements(1, 1)[0]); },
     .follow = all_but_last_axis},
    {.names = "FFT IFFT", .shape = same_shape, .follow = all_but_last_axis},
    {.names = "UpperBound LowerBound",
     .shape = [](const Site& site) { site.set(site.dims(1, 2)); },
     .follow = [](const Site&, int, int axis) { return axis == 0 ? 0 : kMixes; }},
    {.names = "L2Loss", .shape = scalar_shape, .precision = Precision::Deny},
    {.names = "RequantizationRange",
     .shape = [](const Site& site) { site.outputs[0].dims = site.outputs[1].dims = Dims(); }},
};

}  // namespace

OpFamily reduction_ops() { return kReductionOps; }

}  // namespace tfgraft
