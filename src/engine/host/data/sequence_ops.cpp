// Ops that count from a start, and the running product.

#include <cmath>

#include "engine/host/data/families.h"
#include "engine/host/tensors.h"

namespace tfgraft::native {
namespace {

/// Of a range that runs towards its limit.
template <class Number>
int64_t range_length(Number start, Number limit, Number delta) {
  require(delta != 0, "the step of a range must not be 0");
  if constexpr (std::is_integral_v<Number>) {
    // The distance between two signed numbers always fits an unsigned one.
    const auto distance = [](int64_t a, int64_t b) { return static_cast<uint64_t>(std::max(a, b) - std::min(a, b)); };
    if (start == limit) return 0;
    const uint64_t length = ((distance(start, limit) - 1) / distance(delta, 0)) + 1;
    require(length <= INT64_MAX, "a range is too long");
    return static_cast<int64_t>(length);
  } else {
    const Number length = std::ceil(std::abs((limit - start) / delta));
    require(length < static_cast<Number>(INT64_MAX), "a range is too long");
    return static_cast<int64_t>(length);
  }
}

template <class Number>
bool runs_away(Number start, Number limit, Number delta) {
  return delta > 0 ? limit < start : limit > start;
}

HostTensors make_range(HostCall& call) {
  for (const HostTensor& input : call.inputs) require(input.rank() <= 1, "the inputs of Range must be scalars");
  return with_number(call.input(0).type, [&]<class Number>(Number) -> HostTensors {
    const auto start = call.input(0).scalar<Number>();
    const auto limit = call.input(1).scalar<Number>();
    const auto delta = call.input(2).scalar<Number>();
    require(!runs_away(start, limit, delta), "a range runs away from its limit");
    HostTensor result = HostTensor::allocate(type_for<Number>(), requested({range_length(start, limit, delta)}));
    for (int64_t i = 0; Number & number : result.elements<Number>())
      number = start + (static_cast<Number>(i++) * delta);
    return {result};
  });
}

HostKernel prepare_range(const HostNode& node) {
  require_types(node, Elements::Numbers, "Tidx");
  return make_range;
}

bool unless_all_constant(const HostNode& node, int /*output*/) {
  return std::ranges::find(node.constants, nullptr) != node.constants.end();
}

/// Each input is a scalar, or has an element for each row.
HostTensors make_ragged_range(HostCall& call, Type splits_type) {
  std::optional<int64_t> rows;
  for (const HostTensor& input : call.inputs) {
    if (input.rank() == 0) continue;
    require(input.sizes == Sizes{rows.value_or(input.sizes[0])}, "starts, limits and deltas must have one length");
    rows = input.sizes[0];
  }
  return with_number(call.input(0).type, [&]<class Number>(Number) -> HostTensors {
    const auto for_each_row = [&](int input) { return repeated(call.input(input), {rows.value_or(1)}); };
    const HostTensors inputs{for_each_row(0), for_each_row(1), for_each_row(2)};
    const std::span<const Number> starts = inputs[0].elements<Number>();
    const std::span<const Number> limits = inputs[1].elements<Number>();
    const std::span<const Number> deltas = inputs[2].elements<Number>();
    Sizes splits{0};
    for (size_t row = 0; row < starts.size(); ++row) {
      const bool is_empty = deltas[row] != 0 && runs_away(starts[row], limits[row], deltas[row]);
      const int64_t length = is_empty ? 0 : range_length(starts[row], limits[row], deltas[row]);
      splits.push_back(splits.back() + std::min(length, kRequestedLimit.most + 1));
    }
    HostTensor values = HostTensor::allocate(type_for<Number>(), requested({splits.back()}));
    Number* out = values.elements<Number>().data();
    for (size_t row = 0; row < starts.size(); ++row) {
      // Unlike Range, TensorFlow's op adds the step again and again, with the rounding that follows.
      Number next = starts[row];
      for (int64_t i = splits[row]; i < splits[row + 1]; ++i) out[i] = std::exchange(next, next + deltas[row]);
    }
    return {index_vector(splits_type, splits), values};
  });
}

HostKernel prepare_ragged_range(const HostNode& node) {
  require_types(node, Elements::Numbers);
  return
      [splits_type = node.attributes.type("Tsplits")](HostCall& call) { return make_ragged_range(call, splits_type); };
}

HostTensors space_evenly(HostCall& call) {
  const int64_t count = scalar_integer(call.input(2), "num");
  require(count > 0, "num must be positive");
  HostTensor result = HostTensor::allocate(call.input(0).type, requested({count}));
  with_element_type<float, double>(result.type, [&]<class Real>(Real) {
    const auto start = of_rank(call.input(0), 0, "start").scalar<Real>();
    const auto stop = of_rank(call.input(1), 0, "stop").scalar<Real>();
    const std::span<Real> out = result.elements<Real>();
    const Real step = (stop - start) / static_cast<Real>(count - 1);
    for (int64_t i = 1; i < count - 1; ++i) out[i] = start + (step * static_cast<Real>(i));
    out.back() = stop;
    out.front() = start;
  });
  return {result};
}

HostTensors running_product(HostCall& call, bool exclusive, bool reverse) {
  const HostTensor& input = call.input(0);
  const int axis = axis_of(scalar_integer(call.input(1), "axis"), input.rank());
  const int64_t length = input.sizes[axis];
  const int64_t inner = row_length_from(input, axis + 1);
  HostTensor result = HostTensor::allocate(input.type, input.sizes);
  with_number(input.type, [&]<class Number>(Number) {
    const std::span<const Number> from = input.elements<Number>();
    const std::span<Number> to = result.elements<Number>();
    for (int64_t line = 0; line * length < std::ssize(from); ++line) {
      const int64_t first = (line / inner * length * inner) + (line % inner);
      Number product = 1;
      for (int64_t i = 0; i < length; ++i) {
        const int64_t at = first + ((reverse ? length - 1 - i : i) * inner);
        const Number before = std::exchange(product, product * from[at]);
        to[at] = exclusive ? before : product;
      }
    }
  });
  return {result};
}

HostKernel prepare_running_product(const HostNode& node) {
  require_types(node, Elements::Numbers);
  return [exclusive = node.attributes.flag("exclusive"), reverse = node.attributes.flag("reverse")](HostCall& call) {
    return running_product(call, exclusive, reverse);
  };
}

/// The compiler folds this unless each request may have another.
HostTensors rank_of_input(HostCall& call) { return {HostTensor::of<int32_t>({}, {call.input(0).rank()})}; }

}  // namespace

std::vector<HostOp> sequence_ops() {
  return {
      {"Range", prepare_range, unless_all_constant},
      {"RaggedRange", prepare_ragged_range, for_outputs<1>},
      {"LinSpace", taking<Elements::Floats, space_evenly>, unless_constant<2>},
      {"Cumprod", prepare_running_product},
      {"Rank", as_it_is<rank_of_input>},
  };
}

}  // namespace tfgraft::native
