// Ops that sort, select by rank, or search what is sorted.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/host/data/families.h"
#include "engine/host/data/tensors.h"
#include "engine/host/data/top_k.h"

namespace tfgraft::native {
namespace {

/// Where the order of scores does not settle the answer (a NaN, or `sorted=False`), TensorFlow gives whatever its
/// algorithm leaves. So this takes the same steps: a sort for a whole row, and else a heap with the worst on top.
/// `before(a, b)` says whether the score at a is the higher.
Sizes top_k_in_heap_order(int64_t length, int64_t k, bool sorted, const std::function<bool(int64_t, int64_t)>& before,
                          const std::function<bool(int64_t, int64_t)>& equal) {
  Sizes chosen(std::min(k + 1, length));
  std::iota(chosen.begin(), chosen.end(), 0);
  if (k == length) {
    std::sort(chosen.begin(), chosen.end(), std::cref(before));
    for (auto run = chosen.begin(); run != chosen.end();) {
      const auto end = std::find_if(run + 1, chosen.end(), [&](int64_t index) { return !equal(*run, index); });
      std::sort(std::exchange(run, end), end);
    }
    return chosen;
  }
  const auto is_better = [&](int64_t a, int64_t b) { return before(a, b) || (!before(b, a) && a < b); };
  std::make_heap(chosen.begin(), chosen.end(), is_better);
  std::pop_heap(chosen.begin(), chosen.end(), is_better);
  chosen.pop_back();
  for (int64_t index = k + 1; index < length; ++index) {
    if (!is_better(index, chosen.front())) continue;
    std::pop_heap(chosen.begin(), chosen.end(), is_better);
    chosen.back() = index;
    std::push_heap(chosen.begin(), chosen.end(), is_better);
  }
  if (sorted) std::sort_heap(chosen.begin(), chosen.end(), is_better);
  return chosen;
}

/// The columns of the best k scores of each row.
template <class Score>
Sizes top_k_columns(std::span<const Score> scores, int64_t length, int64_t k, bool sorted, Workers threads) {
  const int64_t rows = std::ssize(scores) / length;
  Sizes columns(rows * k);
  const auto write_row = [&](int64_t row, TopKCollector<Score>& collector) {
    auto out = columns.begin() + (row * k);
    if (k == 1 || (!collector.has_nan() && (sorted || k == length))) {
      for (const auto& entry : collector.best()) *out++ = entry.index;
      return;
    }
    const Score* own = &scores[row * length];
    const auto before = [own](int64_t a, int64_t b) { return own[a] > own[b]; };
    const auto equal = [own](int64_t a, int64_t b) { return own[a] == own[b]; };
    std::ranges::copy(top_k_in_heap_order(length, k, sorted, before, equal), out);
  };

  // Each part of a row finds k candidates of its own, so only a long row repays being shared among threads.
  const int64_t shortest_part = std::max<int64_t>(16384, 64 * k);
  const int64_t parts = std::min(threads.count / rows, length / shortest_part);
  if (parts < 2) {
    parallel_ranges(threads, rows, (length * sizeof(Score)) + (256 * k), [&](int64_t begin, int64_t end) {
      TopKCollector<Score> collector(k);
      for (int64_t row = begin; row < end; ++row) {
        collector.clear();
        collector.add(scores.subspan(row * length, length), 0);
        write_row(row, collector);
      }
    });
    return columns;
  }
  std::vector<TopKCollector<Score>> collectors(rows * parts, TopKCollector<Score>(k));
  parallel_for(threads, rows * parts, [&](int64_t task) {
    const int64_t begin = length * (task % parts) / parts;
    const int64_t end = length * ((task % parts) + 1) / parts;
    // On the stack it shares no cache line with another thread's.
    TopKCollector<Score> collector(k);
    collector.add(scores.subspan((task / parts * length) + begin, end - begin), begin);
    collectors[task] = std::move(collector);
  });
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t part = 1; part < parts; ++part) collectors[row * parts].merge(collectors[(row * parts) + part]);
    write_row(row, collectors[row * parts]);
  }
  return columns;
}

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
