// Ops that write rows at positions that are data.

#include <algorithm>

#include "engine/host/data/families.h"
#include "engine/host/tensors.h"

namespace tfgraft::native {
namespace {

enum class ScatterUpdate : uint8_t { Assign, Add, Subtract, Minimum, Maximum };

/// The row of a tensor of these sizes that each update goes to.
Sizes scatter_positions(const Sizes& sizes, const HostTensor& indices, const HostTensor& updates) {
  constexpr int64_t kDeepestIndex = 7;
  require(indices.rank() >= 2, "the indices of a scatter must have at least two axes");
  const bool has_updates = indices.count() > 0 || updates.count() > 0;
  require(!has_updates || (count_of(sizes) > 0 && indices.count() > 0 && updates.count() > 0),
          "there are indices or updates for an empty tensor");
  const int64_t depth = indices.sizes.back();
  const Sizes batch = part_of(indices.sizes, 0, indices.rank() - 1);
  require(depth <= std::ssize(sizes) && updates.sizes == joined({batch, part_of(sizes, depth, std::ssize(sizes))}),
          "the shape of the updates does not fit the indices and the tensor");
  require(depth >= 1 && depth <= kDeepestIndex, "an index must have 1 to 7 coordinates");
  return flat_positions(indices.ints(), count_of(batch), part_of(sizes, 0, depth));
}

void apply_updates(ScatterUpdate update, const HostTensor& updates, const Sizes& positions, const HostTensor& target) {
  if (update == ScatterUpdate::Assign) return scatter_rows(updates, positions, target);
  if (positions.empty()) return;
  const int64_t length = updates.count() / std::ssize(positions);
  with_number(target.type, [&]<class Number>(Number) {
    const auto apply = [&](auto combine) {
      Number* to = target.elements<Number>().data();
      const Number* from = updates.elements<Number>().data();
      for (int64_t i = 0; i < std::ssize(positions); ++i)
        combine_row(to + (positions[i] * length), from + (i * length), length, combine);
    };
    if (update == ScatterUpdate::Add) return apply(std::plus());
    if (update == ScatterUpdate::Subtract) return apply(std::minus());
    if (update == ScatterUpdate::Minimum) return apply([](Number a, Number b) { return std::min(a, b); });
    apply([](Number a, Number b) { return std::max(a, b); });
  });
}

/// Writes in place if it can, since a decoder updates its cache of keys and values so for every token.
template <ScatterUpdate Update>
HostTensors scatter_into_tensor(HostCall& call) {
  const Sizes positions = scatter_positions(call.input(0).sizes, call.input(1), call.input(2));
  HostTensor result = writable(call.input(0));
  apply_updates(Update, call.input(2), positions, result);
  return {result};
}

HostTensors scatter_into_zeros(HostCall& call) {
  const Sizes sizes = requested(vector_of_integers(call.input(2), "shape"));
  const Sizes positions = scatter_positions(sizes, call.input(0), call.input(1));
  HostTensor result = HostTensor::zeros(call.input(1).type, sizes);
  apply_updates(ScatterUpdate::Add, call.input(1), positions, result);
  return {result};
}

/// The inputs are all the indices, and then all the data. A row that no index names is zero.
HostTensors stitch_rows(HostCall& call) {
  const int parts = static_cast<int>(call.inputs.size() / 2);
  std::vector<Sizes> positions;
  Sizes row_sizes;
  int64_t rows = 0;
  for (int part = 0; part < parts; ++part) {
    const HostTensor& indices = call.input(part);
    const HostTensor& data = call.input(parts + part);
    require(indices.rank() <= data.rank(), "the shape of the data must start with that of its indices");
    if (part == 0) row_sizes = sizes_from(data, indices.rank());
    require(data.sizes == joined({indices.sizes, row_sizes}), "the data does not have one row for each index");
    for (const int64_t index : positions.emplace_back(indices.ints())) {
      require(index >= 0, "an index is negative");
      rows = std::max(rows, index + 1);
    }
  }
  HostTensor result = HostTensor::zeros(call.input(parts).type, requested(joined({{rows}, row_sizes})));
  for (int part = 0; part < parts; ++part) scatter_rows(call.input(parts + part), positions[part], result);
  return {result};
}

}  // namespace

std::vector<HostOp> scattering_ops() {
  return {
      {"TensorScatterUpdate", taking<Elements::Any, scatter_into_tensor<ScatterUpdate::Assign>>},
      {"TensorScatterAdd", taking<Elements::Numbers, scatter_into_tensor<ScatterUpdate::Add>>},
      {"TensorScatterSub", taking<Elements::Numbers, scatter_into_tensor<ScatterUpdate::Subtract>>},
      {"TensorScatterMin", taking<Elements::Numbers, scatter_into_tensor<ScatterUpdate::Minimum>>},
      {"TensorScatterMax", taking<Elements::Numbers, scatter_into_tensor<ScatterUpdate::Maximum>>},
      {"ScatterNd", taking<Elements::Numbers, scatter_into_zeros>},
      {"DynamicStitch", taking<Elements::Any, stitch_rows>},
  };
}

}  // namespace tfgraft::native
