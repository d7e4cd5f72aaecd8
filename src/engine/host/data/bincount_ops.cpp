// Ops that count how often each value occurs, in a whole tensor or in each row.

#include "engine/host/data/families.h"
#include "engine/host/tensors.h"

namespace tfgraft::native {
namespace {

/// The values to count, however the tensor spelt its rows.
struct BinnedValues {
  Sizes values;
  /// Without it the result is a vector.
  std::optional<int64_t> row_count;
  /// By value, if there are rows.
  Sizes rows;
  bool ignores_negatives = false;
};

/// Empty weights are all 1. A value past the last bin is left out.
HostTensors count_bins(const BinnedValues& binned, const HostTensor& size, const HostTensor& weights, bool binary) {
  const int64_t bins = scalar_integer(size, "size");
  require(weights.count() == 0 || weights.count() == std::ssize(binned.values), "each value must have one weight");
  HostTensor result =
      HostTensor::zeros(weights.type, requested(binned.row_count ? Sizes{*binned.row_count, bins} : Sizes{bins}));
  with_number(weights.type, [&]<class Number>(Number) {
    const std::span<const Number> each = weights.elements<Number>();
    const std::span<Number> counts = result.elements<Number>();
    for (size_t i = 0; i < binned.values.size(); ++i) {
      const int64_t value = binned.values[i];
      require(value >= 0 || binned.ignores_negatives, "the values to count must not be negative");
      if (value < 0 || value >= bins) continue;
      Number& count = counts[(binned.row_count ? binned.rows[i] * bins : 0) + value];
      count = binary ? 1 : count + (each.empty() ? 1 : each[i]);
    }
  });
  return {result};
}

HostTensors flat_bincount(HostCall& call) {
  return count_bins({.values = call.input(0).ints()}, call.input(1), call.input(2), false);
}

HostTensors dense_bincount(HostCall& call, bool binary) {
  const HostTensor& input = call.input(0);
  const HostTensor& weights = call.input(2);
  require(input.rank() <= 2, "the values to count must have 2 axes at most");
  require(weights.count() == 0 || weights.sizes == input.sizes, "the weights must have the shape of the values");
  BinnedValues binned{.values = input.ints()};
  if (input.rank() == 2) {
    binned.row_count = input.sizes[0];
    for (int64_t i = 0; i < std::ssize(binned.values); ++i) binned.rows.push_back(i / input.sizes[1]);
  }
  return count_bins(binned, call.input(1), weights, binary);
}

HostTensors ragged_bincount(HostCall& call, bool binary) {
  const Sizes splits = call.input(0).ints();
  BinnedValues binned{.values = call.input(1).ints(), .row_count = std::ssize(splits) - 1};
  require(!splits.empty() && splits.front() == 0 && splits.back() == std::ssize(binned.values),
          "the splits must run from 0 to the number of values");
  for (int64_t i = 0, row = 0; i < splits.back(); ++i) {
    while (i >= splits[row + 1]) ++row;
    binned.rows.push_back(row);
  }
  return count_bins(binned, call.input(2), call.input(3), binary);
}

HostTensors sparse_bincount(HostCall& call, bool binary) {
  const HostTensor& indices = of_rank(call.input(0), 2, "indices");
  const Sizes shape = vector_of_integers(call.input(2), "dense_shape");
  BinnedValues binned{.values = vector_of_integers(call.input(1), "values")};
  require(!shape.empty() && indices.sizes == Sizes{std::ssize(binned.values), std::ssize(shape)},
          "the indices, values and shape of a sparse tensor do not agree");
  const Sizes coordinates = indices.ints();
  flat_positions(coordinates, indices.sizes[0], shape);
  if (shape.size() > 1) {
    binned.row_count = shape.front();
    binned.ignores_negatives = true;
    for (size_t i = 0; i < coordinates.size(); i += shape.size()) binned.rows.push_back(coordinates[i]);
  }
  return count_bins(binned, call.input(3), call.input(4), binary);
}

template <HostTensors (*Count)(HostCall&, bool)>
HostKernel prepare_bincount(const HostNode& node) {
  require_types(node, Elements::Numbers);
  return [binary = node.attributes.flag("binary_output")](HostCall& call) { return Count(call, binary); };
}

}  // namespace

std::vector<HostOp> bincount_ops() {
  return {
      {"Bincount", taking<Elements::Numbers, flat_bincount>, unless_constant<1>},
      {"DenseBincount", prepare_bincount<dense_bincount>, unless_constant<1>},
      {"RaggedBincount", prepare_bincount<ragged_bincount>, unless_constant<2>},
      {"SparseBincount", prepare_bincount<sparse_bincount>, unless_constant<3>},
  };
}

}  // namespace tfgraft::native
