// Reductions, scans and softmaxes of float64, and the extremes of small integers.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "engine/host/broadcasting.h"
#include "engine/host/numbers/number_ops.h"

namespace tfgraft::native {
namespace {

/// A dense tensor seen as [outer, length, inner], around some neighbouring axes.
struct Lines {
  Lines(const Sizes& sizes, int begin, int end)
      : outer(count_of(part_of(sizes, 0, begin))),
        length(count_of(part_of(sizes, begin, end))),
        inner(count_of(part_of(sizes, end, std::ssize(sizes)))) {}

  /// Calls `visit(block)` for each position along `outer`, if the lines are not empty.
  void for_each_block(Workers threads, const auto& visit) const {
    parallel_ranges(threads, inner == 0 ? 0 : outer, length * inner * sizeof(double), [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) visit(block);
    });
  }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

/// Reduces axes [begin, end), each to a size of 1.
template <class Number>
HostTensor reduce_neighbouring_axes(const HostTensor& x, int begin, int end, Number start, auto combine,
                                    Workers threads) {
  const Lines lines(x.sizes, begin, end);
  Sizes sizes = x.sizes;
  std::fill(sizes.begin() + begin, sizes.begin() + end, 1);
  HostTensor result = HostTensor::allocate(x.type, sizes);
  const Number* all_in = x.elements<Number>().data();
  Number* all_out = result.elements<Number>().data();
  lines.for_each_block(threads, [&](int64_t block) {
    const Number* in = all_in + (block * lines.length * lines.inner);
    Number* out = all_out + (block * lines.inner);
    if (lines.inner == 1) {
      *out = std::reduce(in, in + lines.length, start, combine);
      return;
    }
    std::fill_n(out, lines.inner, start);
    for (int64_t i = 0; i < lines.length; ++i)
      std::transform(out, out + lines.inner, in + (i * lines.inner), out, combine);
  });
  return result;
}

template <class Number>
HostKernel reduction_kernel(const HostNode& node, Number start, auto combine) {
  return [=, keeps_axes = node.attributes.flag("keep_dims")](HostCall& call) {
    HostTensor x = call.input(0);
    std::vector<bool> is_reduced(x.rank());
    for (const int64_t axis : call.input(1).ints()) {
      require(!is_reduced[axis_of(axis, x.rank())], "an axis is reduced twice");
      is_reduced[axis_of(axis, x.rank())] = true;
    }
    Sizes kept;
    for (int axis = 0, first = 0; axis < x.rank(); ++axis) {
      if (!is_reduced[axis]) {
        kept.push_back(x.sizes[axis]);
        first = axis + 1;
      } else if (axis + 1 == x.rank() || !is_reduced[axis + 1]) {
        x = reduce_neighbouring_axes(x, first, axis + 1, start, combine, call.threads);
      }
    }
    return HostTensors{keeps_axes ? x : x.reshaped(kept)};
  };
}

template <int Start, auto Combine>
HostKernel prepare_float64_reduction(const HostNode& node) {
  require_float64(node);
  return reduction_kernel(node, double{Start}, Combine);
}

HostKernel prepare_float64_mean(const HostNode& node) {
  return [add = prepare_float64_reduction<0, std::plus<>{}>(node)](HostCall& call) {
    const HostTensor sums = add(call).front();
    const double count = static_cast<double>(call.input(0).count()) / static_cast<double>(sums.count());
    return HostTensors{map_elements<double>(sums, call.threads, [=](double sum) { return sum / count; })};
  };
}

template <bool IsLargest>
HostKernel prepare_unplanned_extreme(const HostNode& node) {
  return with_unplanned_type(node.attributes.type("T"), [&]<class Number>(Number) {
    using Limits = std::numeric_limits<Number>;
    if constexpr (IsLargest) {
      return reduction_kernel<Number>(node, Limits::has_infinity ? -Limits::infinity() : Limits::lowest(),
                                      kLargerOrNan);
    } else {
      return reduction_kernel<Number>(node, Limits::has_infinity ? Limits::infinity() : Limits::max(), kSmallerOrNan);
    }
  });
}

/// The first of the largest along each line, after multiplying by `sign`. A NaN is never the largest.
template <class Number>
HostTensor positions_of_largest(const HostTensor& x, int axis, double sign, Workers threads) {
  const Lines lines(x.sizes, axis, axis + 1);
  require(lines.length > 0, "the axis to search along is empty");
  Sizes sizes = x.sizes;
  sizes.erase(sizes.begin() + axis);
  HostTensor result = HostTensor::zeros(Type::Int64, sizes);
  const std::span<const Number> numbers = x.elements<Number>();
  const std::span<int64_t> positions = result.elements<int64_t>();
  lines.for_each_block(threads, [&](int64_t block) {
    for (int64_t line = 0; line < lines.inner; ++line) {
      double best = std::numeric_limits<double>::lowest();
      for (int64_t i = 0; i < lines.length; ++i) {
        const double number = sign * numbers[(((block * lines.length) + i) * lines.inner) + line];
        if (number > best) {
          best = number;
          positions[(block * lines.inner) + line] = i;
        }
      }
    }
  });
  return result;
}

template <int Sign>
HostKernel prepare_unplanned_search(const HostNode& node) {
  const auto search = with_unplanned_type(node.attributes.type("T"),
                                          []<class Number>(Number) { return &positions_of_largest<Number>; });
  const Type type = node.attributes.type("output_type");
  require(is_index(type), "its result is not int32 or int64");
  return [=](HostCall& call) {
    constexpr int kHighestRank = 7;
    const HostTensor& x = call.input(0);
    require(call.input(1).rank() == 0 && x.rank() <= kHighestRank, "the axis is not a scalar, or the rank is above 7");
    const HostTensor positions = search(x, axis_of(call.input(1).integer(), x.rank()), Sign, call.threads);
    if (type == Type::Int64) return HostTensors{positions};
    return HostTensors{map_elements<int64_t>(positions, {}, [](int64_t at) { return static_cast<int32_t>(at); })};
  };
}

HostKernel prepare_float64_cumsum(const HostNode& node) {
  require_float64(node);
  return [is_exclusive = node.attributes.flag("exclusive"),
          is_reversed = node.attributes.flag("reverse")](HostCall& call) {
    const HostTensor& x = call.input(0);
    require(call.input(1).rank() == 0, "the axis is not a scalar");
    const int axis = axis_of(call.input(1).integer(), x.rank());
    const Lines lines(x.sizes, axis, axis + 1);
    const HostTensor result = HostTensor::allocate(x.type, x.sizes);
    const std::span<const double> in = x.elements<double>();
    const std::span<double> out = result.elements<double>();
    if (in.empty()) return HostTensors{result};
    const int64_t step = is_reversed ? -lines.inner : lines.inner;
    lines.for_each_block(call.threads, [&](int64_t block) {
      int64_t row = ((block * lines.length) + (is_reversed ? lines.length - 1 : 0)) * lines.inner;
      for (int64_t at = row; at < row + lines.inner; ++at) out[at] = is_exclusive ? 0 : in[at];
      for (int64_t i = 1; i < lines.length; ++i) {
        row += step;
        for (int64_t at = row; at < row + lines.inner; ++at)
          out[at] = out[at - step] + in[is_exclusive ? at - step : at];
      }
    });
    return HostTensors{result};
  };
}

template <bool IsLogarithm>
HostTensors softmax_of_doubles(HostCall& call) {
  const HostTensor& x = call.input(0);
  require(x.rank() > 0, "a scalar has no softmax");
  const Lines rows(x.sizes, x.rank() - 1, x.rank());
  const HostTensor result = HostTensor::allocate(x.type, x.sizes);
  const std::span<const double> all_in = x.elements<double>();
  const std::span<double> all_out = result.elements<double>();
  if (all_in.empty()) return {result};
  rows.for_each_block(call.threads, [&](int64_t row) {
    const auto in = all_in.subspan(row * rows.length, rows.length);
    const auto out = all_out.subspan(row * rows.length, rows.length);
    const double largest = std::ranges::max(in);
    std::ranges::transform(in, out.begin(), [=](double logit) { return std::exp(logit - largest); });
    const double sum = std::reduce(out.begin(), out.end());
    if constexpr (IsLogarithm) {
      std::ranges::transform(in, out.begin(),
                             [=, shift = std::log(sum)](double logit) { return logit - largest - shift; });
    } else {
      for (double& share : out) share /= sum;
    }
  });
  return {result};
}

}  // namespace

std::vector<HostOp> unplanned_reduction_ops() {
  return {{"Sum", prepare_float64_reduction<0, std::plus<>{}>},
          {"Prod", prepare_float64_reduction<1, std::multiplies<>{}>},
          {"Mean", prepare_float64_mean},
          {"Max", prepare_unplanned_extreme<true>},
          {"Min", prepare_unplanned_extreme<false>},
          {"ArgMax", prepare_unplanned_search<1>},
          {"ArgMin", prepare_unplanned_search<-1>},
          {"Cumsum", prepare_float64_cumsum},
          {"Softmax", for_float64<softmax_of_doubles<false>>},
          {"LogSoftmax", for_float64<softmax_of_doubles<true>>}};
}

}  // namespace tfgraft::native
