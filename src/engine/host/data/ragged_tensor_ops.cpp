// Ops on ragged tensors. One is its flat values and, for each ragged axis, its *splits*: where each row starts among
// the items of the next axis, and where the last one ends.

#include <algorithm>
#include <numeric>

#include "engine/host/data/families.h"
#include "engine/host/tensors.h"

namespace tfgraft::native {
namespace {

Sizes read_splits(const HostTensor& tensor) {
  Sizes splits = vector_of_integers(tensor, "splits");
  require(!splits.empty() && splits.front() >= 0 && std::ranges::is_sorted(splits),
          "splits must not be empty, negative or decreasing");
  return splits;
}

/// The inputs are the splits of each ragged axis, the values, and the indices.
HostTensors gather_ragged(HostCall& call) {
  const int levels = static_cast<int>(call.inputs.size()) - 2;
  require_well_formed(levels > 0);
  const HostTensor& values = call.input(levels);
  const HostTensor& indices = call.input(levels + 1);
  const Type splits_type = call.input(0).type;
  require(values.rank() >= 1, "the values of a ragged tensor must have at least one axis");

  // The axes of the indices, after the first, become ragged ones with rows of one length.
  HostTensors outputs;
  for (int axis = 1; axis < indices.rank(); ++axis) {
    Sizes splits(requested({count_of(part_of(indices.sizes, 0, axis)) + 1}).front());
    for (int64_t row = 0; row < std::ssize(splits); ++row) splits[row] = row * indices.sizes[axis];
    outputs.push_back(index_vector(splits_type, splits));
  }
  Sizes items = indices.ints();
  for (int level = 0; level < levels; ++level) {
    const Sizes splits = read_splits(call.input(level));
    require(splits.back() <= (level + 1 < levels ? call.input(level + 1).count() - 1 : values.sizes[0]),
            "splits must not point past the values");
    Sizes new_splits{0};
    for (const int64_t row : items) {
      require_within(row, std::ssize(splits) - 1, "index");
      new_splits.push_back(new_splits.back() + splits[row + 1] - splits[row]);
    }
    Sizes children(requested({new_splits.back()}).front());
    for (size_t i = 0; i < items.size(); ++i)
      std::iota(children.begin() + new_splits[i], children.begin() + new_splits[i + 1], splits[items[i]]);
    items = std::move(children);
    // One index takes one row, and the result is that row's content.
    if (level > 0 || indices.rank() > 0) outputs.push_back(index_vector(splits_type, new_splits));
  }
  outputs.push_back(gathered(values, items, joined({{std::ssize(items)}, sizes_from(values, 1)}), call.threads));
  return outputs;
}

HostKernel prepare_ragged_gather(const HostNode& node) {
  require_types(node, Elements::Any, "Tvalues");
  return [output_count = node.output_count](HostCall& call) {
    HostTensors outputs = gather_ragged(call);
    require(std::ssize(outputs) == output_count, "OUTPUT_RAGGED_RANK does not fit the rank of the indices");
    return outputs;
  };
}

/// The inputs are the splits of each ragged axis, and the values.
HostTensors ragged_to_sparse(HostCall& call) {
  const int levels = static_cast<int>(call.inputs.size()) - 1;
  require_well_formed(levels > 0);
  const HostTensor& values = call.input(levels);
  require(values.rank() >= 1, "the values of a ragged tensor must have at least one axis");

  // Each item of an axis has the coordinates of its row, and then its place in that row.
  int64_t items = std::ssize(read_splits(call.input(0))) - 1;
  Sizes shape{items};
  Sizes coordinates(items);
  std::iota(coordinates.begin(), coordinates.end(), 0);
  const auto descend = [&](const auto& length_of_row, int64_t longest) {
    const int64_t rank = std::ssize(shape);
    Sizes deeper;
    for (int64_t row = 0; row < items; ++row) {
      for (int64_t place = 0; place < length_of_row(row); ++place) {
        deeper.insert(deeper.end(), coordinates.begin() + (row * rank), coordinates.begin() + ((row + 1) * rank));
        deeper.push_back(place);
      }
      longest = std::max(longest, length_of_row(row));
    }
    shape.push_back(longest);
    coordinates = std::move(deeper);
    items = std::ssize(coordinates) / (rank + 1);
  };
  for (int level = 0; level < levels; ++level) {
    const Sizes splits = read_splits(call.input(level));
    const int64_t children = level + 1 < levels ? call.input(level + 1).count() - 1 : values.sizes[0];
    require(splits.front() == 0 && splits.back() == children, "splits must run from 0 to the number of values");
    requested({children});
    descend([&](int64_t row) { return splits[row + 1] - splits[row]; }, 0);
  }
  for (const int64_t size : sizes_from(values, 1)) {
    requested({items, size});
    descend([size](int64_t /*row*/) { return size; }, size);
  }
  return {HostTensor::of({items, std::ssize(shape)}, coordinates), values.reshaped({items}),
          index_vector(Type::Int64, shape)};
}

/// The splits that row ids spell, for so many rows.
Sizes splits_of_row_ids(const HostTensor& tensor, int64_t rows) {
  const Sizes ids = vector_of_integers(tensor, "value_rowids");
  require(std::ranges::is_sorted(ids), "value_rowids must not decrease");
  Sizes splits(rows + 1);
  for (const int64_t id : ids) {
    require_within(id, rows, "row id");
    ++splits[id + 1];
  }
  std::partial_sum(splits.begin(), splits.end(), splits.begin());
  return splits;
}

/// The sizes that the input `shape` gives, with -1 where the data decides. A scalar -1 leaves them all to it.
Sizes wanted_dense_sizes(const HostTensor& shape, int64_t levels, const HostTensor& values) {
  const Sizes inner = sizes_from(values, 1);
  Sizes sizes = shape.rank() == 0 && shape.integer() == -1 ? Sizes(levels + values.rank(), -1)
                                                           : vector_of_integers(shape, "shape");
  require(std::ssize(sizes) == levels + values.rank(), "the shape does not have the rank of the ragged tensor");
  require(std::ranges::min(sizes) >= -1, "a size is negative");
  for (auto size = sizes.begin() + levels + 1; const int64_t own : inner) {
    require(*size == -1 || *size == own, "the shape does not fit the values of the ragged tensor");
    *size++ = own;
  }
  return sizes;
}

/// The default value, broadcast to the sizes of one value.
HostTensor default_row(const HostTensor& default_value, const Sizes& sizes) {
  require(broadcast_sizes(default_value.sizes, sizes) == sizes, "the default value does not broadcast to the values");
  Sizes positions(count_of(sizes));
  if (positions.size() > 1)
    Layout::dense(default_value.sizes).broadcast(sizes).offsets(0, std::ssize(positions), positions.data());
  return gathered(default_value, positions, sizes);
}

/// The inputs are the shape, the values, the default value, and the tensors that `partitions` describes.
HostTensors ragged_to_dense(HostCall& call, const std::vector<std::string>& partitions) {
  constexpr int kFirstPartition = 3;
  const HostTensor& values = call.input(1);
  require(values.rank() >= 1, "the values of a ragged tensor must have at least one axis");
  const bool has_row_count = partitions.front() == "FIRST_DIM_SIZE";
  const int64_t levels = std::ssize(partitions) - (has_row_count ? 1 : 0);
  Sizes sizes = wanted_dense_sizes(call.input(0), levels, values);
  const HostTensor padding = default_row(call.input(2), sizes_from(values, 1));
  const HostTensor& first = call.input(kFirstPartition);
  const int64_t rows = has_row_count ? scalar_integer(first, "nrows") : std::ssize(read_splits(first)) - 1;
  if (sizes[0] < 0) sizes[0] = rows;

  // Where each item of an axis goes among the dense result's, or -1 if it is cut off.
  Sizes places(requested({rows}).front(), -1);
  std::iota(places.begin(), places.begin() + std::min(rows, sizes[0]), 0);
  for (int level = 0; level < levels; ++level) {
    const int partition = level + (has_row_count ? 1 : 0);
    const HostTensor& tensor = call.input(kFirstPartition + partition);
    const Sizes splits =
        partitions[partition] == "ROW_SPLITS" ? read_splits(tensor) : splits_of_row_ids(tensor, std::ssize(places));
    require(splits.front() == 0 && splits.size() <= places.size() + 1, "the splits do not fit the rows");
    int64_t& width = sizes[level + 1];
    if (width < 0) {
      width = 0;
      for (size_t row = 0; row + 1 < splits.size(); ++row) width = std::max(width, splits[row + 1] - splits[row]);
    }
    requested(part_of(sizes, 0, level + 2));
    Sizes deeper(requested({splits.back()}).front(), -1);
    for (size_t row = 0; row + 1 < splits.size(); ++row) {
      const auto start = deeper.begin() + splits[row];
      if (places[row] >= 0)
        std::iota(start, start + std::min(width, splits[row + 1] - splits[row]), places[row] * width);
    }
    places = std::move(deeper);
  }
  HostTensor result = repeated(padding, requested(sizes));
  if (result.count() == 0) return {result};
  require(std::ssize(places) <= values.sizes[0], "the ragged tensor has too few values");
  places.resize(values.sizes[0], -1);
  scatter_rows(values, places, result);
  return {result};
}

HostKernel prepare_ragged_to_dense(const HostNode& node) {
  require_types(node, Elements::Any);
  std::vector<std::string> partitions = node.attributes.text_list("row_partition_types");
  const bool has_row_count = partitions.size() > 1 && partitions.front() == "FIRST_DIM_SIZE";
  const auto is_known = [](const std::string& each) { return each == "ROW_SPLITS" || each == "VALUE_ROWIDS"; };
  require(!partitions.empty() && (has_row_count || partitions.front() == "ROW_SPLITS") &&
              std::all_of(partitions.begin() + 1, partitions.end(), is_known),
          "its rows are partitioned in a way that the op does not take");
  return [partitions = std::move(partitions)](HostCall& call) { return ragged_to_dense(call, partitions); };
}

/// The number of rows is nearly always the batch's, so only the other sizes count.
bool has_free_width(const HostNode& node, int /*output*/) {
  if (unless_constant<0>(node, 0) || node.constant(0).rank() != 1) return true;
  const Sizes sizes = node.constant(0).ints();
  return sizes.empty() || std::find(sizes.begin() + 1, sizes.end(), -1) != sizes.end();
}

}  // namespace

std::vector<HostOp> ragged_tensor_ops() {
  return {
      {"RaggedGather", prepare_ragged_gather, for_every_output},
      {"RaggedTensorToSparse", taking<Elements::Any, ragged_to_sparse>},
      {"RaggedTensorToTensor", prepare_ragged_to_dense, has_free_width},
  };
}

}  // namespace tfgraft::native
