// Ops that sort, select by rank, or search what is sorted.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/cpu/selection/top_k.h"
#include "engine/host/data/families.h"
#include "engine/host/tensors.h"

namespace tfgraft::native {
namespace {

HostTensors top_k(HostCall& call, bool sorted, Type index_type) {
  const HostTensor& input = call.input(0);
  const int64_t k = scalar_integer(call.input(1), "k");
  require(input.rank() >= 1, "the input of TopKV2 must have at least one axis");
  const int64_t length = input.sizes.back();
  require(k >= 0 && k <= length, "k must be between 0 and the number of columns");
  Sizes sizes = input.sizes;
  sizes.back() = k;
  Sizes positions;
  if (count_of(sizes) > 0) {
    const HostTensor scores = widened(input);
    positions = with_number(scores.type, [&]<class Score>(Score) {
      return top_k_columns<Score>(scores.elements<Score>(), length, k, sorted, call.threads);
    });
  }
  HostTensor columns = index_tensor(index_type, sizes, positions);
  for (int64_t row = 0; row * k < std::ssize(positions); ++row) {
    for (int64_t& position : std::span(positions).subspan(row * k, k)) position += row * length;
  }
  return {gathered(input, positions, sizes, call.threads), std::move(columns)};
}

HostKernel prepare_top_k(const HostNode& node) {
  require_types(node, Elements::Ordered);
  const Type index_type = node.attributes.has("index_type") ? node.attributes.type("index_type") : Type::Int32;
  return
      [sorted = node.attributes.flag("sorted"), index_type](HostCall& call) { return top_k(call, sorted, index_type); };
}

HostTensors nth_element(HostCall& call, bool reverse) {
  require(call.input(0).rank() >= 1, "the input of NthElement must have at least one axis");
  const HostTensor rows = writable(call.input(0));
  const int64_t length = rows.sizes.back();
  const int64_t n = scalar_integer(call.input(1), "n");
  require_within(n, length, "n");
  const int64_t place = reverse ? length - 1 - n : n;
  HostTensor result = HostTensor::allocate(rows.type, part_of(rows.sizes, 0, rows.rank() - 1));
  with_number(rows.type, [&]<class Number>(Number) {
    Number* row = rows.elements<Number>().data();
    for (Number& nth : result.elements<Number>()) {
      std::nth_element(row, row + place, row + length);
      nth = row[place];
      row += length;
    }
  });
  return {result};
}

HostKernel prepare_nth_element(const HostNode& node) {
  require_types(node, Elements::Numbers);
  return [reverse = node.attributes.flag("reverse")](HostCall& call) { return nth_element(call, reverse); };
}

/// As in TensorFlow, a score that is not finite makes the answer false.
bool is_in_top_k(std::span<const float> scores, int64_t target, int64_t k) {
  if (target < 0 || target >= std::ssize(scores)) return false;
  if (!std::ranges::all_of(scores, [](float score) { return std::isfinite(score); })) return false;
  return std::ranges::count_if(scores, [&](float score) { return score > scores[target]; }) < k;
}

HostTensors in_top_k(HostCall& call) {
  const HostTensor& predictions = of_rank(call.input(0), 2, "predictions");
  const Sizes targets = vector_of_integers(call.input(1), "targets");
  const int64_t k = scalar_integer(call.input(2), "k");
  require(predictions.sizes[0] == std::ssize(targets), "there must be one target for each row of predictions");
  const int64_t classes = predictions.sizes[1];
  const std::span<const float> scores = predictions.elements<float>();
  HostTensor result = HostTensor::allocate(Type::Bool, {std::ssize(targets)});
  for (int64_t row = 0; bool& answer : result.elements<bool>()) {
    answer = is_in_top_k(scores.subspan(row * classes, classes), targets[row], k);
    ++row;
  }
  return {result};
}

HostTensors search_sorted(HostCall& call, bool upper, Type index_type) {
  const HostTensor sorted = widened(of_rank(call.input(0), 2, "sorted_inputs"));
  const HostTensor values = widened(of_rank(call.input(1), 2, "values"));
  require(sorted.sizes[0] == values.sizes[0], "sorted_inputs and values must have the same number of rows");
  const int64_t length = sorted.sizes[1];
  Sizes places(values.count());
  with_number(sorted.type, [&]<class Number>(Number) {
    const Number* rows = sorted.elements<Number>().data();
    const std::span<const Number> wanted = values.elements<Number>();
    parallel_ranges(call.threads, std::ssize(wanted), 64, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Number* row = rows + (i / values.sizes[1] * length);
        const auto is_before = [&](Number each) { return upper ? !(wanted[i] < each) : each < wanted[i]; };
        places[i] = std::partition_point(row, row + length, is_before) - row;
      }
    });
  });
  return {index_tensor(index_type, values.sizes, places)};
}

HostKernel prepare_search(const HostNode& node) {
  require_types(node, Elements::Ordered);
  return [upper = node.op == "UpperBound", index_type = node.attributes.type("out_type")](HostCall& call) {
    return search_sorted(call, upper, index_type);
  };
}

HostTensors bucketize(HostCall& call, const std::vector<float>& boundaries) {
  const HostTensor& input = call.input(0);
  HostTensor result = HostTensor::allocate(Type::Int32, input.sizes);
  with_number(input.type, [&]<class Number>(Number) {
    std::ranges::transform(input.elements<Number>(), result.elements<int32_t>().begin(), [&](Number value) {
      return std::upper_bound(boundaries.begin(), boundaries.end(), value) - boundaries.begin();
    });
  });
  return {result};
}

HostKernel prepare_bucketize(const HostNode& node) {
  require_types(node, Elements::Numbers);
  std::vector<float> boundaries = node.attributes.reals("boundaries");
  require(std::ranges::is_sorted(boundaries), "its boundaries are not sorted");
  return [boundaries = std::move(boundaries)](HostCall& call) { return bucketize(call, boundaries); };
}

HostTensors invert_permutation(HostCall& call) {
  const Sizes order = vector_of_integers(call.input(0), "the permutation");
  Sizes inverse(order.size(), -1);
  for (int64_t i = 0; i < std::ssize(order); ++i) {
    require_within(order[i], std::ssize(order), "index");
    require(std::exchange(inverse[order[i]], i) < 0, "an index is twice in the permutation");
  }
  return {index_vector(call.input(0).type, inverse)};
}

}  // namespace

std::vector<HostOp> ordering_ops() {
  return {
      {"TopKV2", prepare_top_k, unless_constant<1>},
      {"NthElement", prepare_nth_element},
      {"InTopKV2", taking<Elements::Indices, in_top_k>},
      {"LowerBound UpperBound", prepare_search},
      {"Bucketize", prepare_bucketize},
      {"InvertPermutation", taking<Elements::Indices, invert_permutation>},
  };
}

}  // namespace tfgraft::native
