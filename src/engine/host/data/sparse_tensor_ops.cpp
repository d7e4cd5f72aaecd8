// Ops on sparse tensors. One is three tensors: the coordinates of its entries, their values, and its dense shape.

#include <algorithm>
#include <numeric>

#include "engine/host/data/families.h"
#include "engine/host/tensors.h"

namespace tfgraft::native {
namespace {

struct SparseTensor {
  /// Those of each entry, one after another. Nothing has checked that they are inside the shape.
  Sizes coordinates;
  HostTensor values;
  Sizes shape;

  static SparseTensor of(const HostTensor& indices, const HostTensor& values, const HostTensor& shape) {
    SparseTensor sparse{indices.ints(), of_rank(values, 1, "values"), vector_of_integers(shape, "dense_shape")};
    require(indices.sizes == Sizes{sparse.count(), sparse.rank()},
            "the indices, values and shape of a sparse tensor do not agree");
    require(std::ranges::all_of(sparse.shape, [](int64_t size) { return size >= 0; }), "a size is negative");
    return sparse;
  }
  /// From the first three inputs.
  static SparseTensor of(const HostCall& call) { return of(call.input(0), call.input(1), call.input(2)); }

  int64_t count() const { return values.sizes.front(); }
  int64_t rank() const { return std::ssize(shape); }
  std::span<int64_t> at(int64_t entry) { return std::span(coordinates).subspan(entry * rank(), rank()); }

  /// Keeps these entries, in this order.
  void select(const Sizes& entries) {
    Sizes kept;
    kept.reserve(entries.size() * rank());
    for (const int64_t entry : entries) std::ranges::copy(at(entry), std::back_inserter(kept));
    coordinates = std::move(kept);
    values = gathered(values, entries, {std::ssize(entries)});
  }

  /// Into row-major order, except that `first_axis` counts most. Entries at one place end as TensorFlow's sort leaves
  /// them, since this is the same sort.
  void sort(int64_t first_axis = 0) {
    Sizes entries(count());
    std::iota(entries.begin(), entries.end(), 0);
    std::sort(entries.begin(), entries.end(), [&](int64_t a, int64_t b) {
      if (rank() > 0 && at(a)[first_axis] != at(b)[first_axis]) return at(a)[first_axis] < at(b)[first_axis];
      return std::ranges::lexicographical_compare(at(a), at(b));
    });
    select(entries);
  }

  HostTensor indices() const { return HostTensor::of({count(), rank()}, coordinates); }
  HostTensors tensors() const { return {indices(), values, index_vector(Type::Int64, shape)}; }
};

/// A dense shape is never allocated, so it may be larger than `count_of` allows.
int64_t dense_count(const Sizes& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    require(size >= 0, "a size is negative");
    require(!__builtin_mul_overflow(count, size, &count), "a dense shape is too large");
  }
  return count;
}

/// Groups the entries by row, in a stable order, and gives each row that has none one with the default value.
HostTensors fill_empty_rows(HostCall& call) {
  const HostTensor& indices = of_rank(call.input(0), 2, "indices");
  const HostTensor& values = of_rank(call.input(1), 1, "values");
  const Sizes shape = vector_of_integers(call.input(2), "dense_shape");
  const HostTensor& default_value = of_rank(call.input(3), 0, "default_value");
  const int64_t entries = values.count();
  const int64_t rank = std::ssize(shape);
  require(rank > 0 && indices.sizes == Sizes{entries, rank},
          "the indices, values and shape of a sparse tensor do not agree");
  const int64_t rows = requested({shape.front(), rank}).front();
  const std::span<const int64_t> coordinates = indices.elements<int64_t>();

  // At first how many entries each row has, and then where its next one goes.
  Sizes next(rows);
  for (int64_t entry = 0; entry < entries; ++entry) {
    require_within(coordinates[entry * rank], rows, "row");
    ++next[coordinates[entry * rank]];
  }
  const int64_t total = entries + std::ranges::count(next, 0);
  HostTensor filled_indices = HostTensor::zeros(Type::Int64, {total, rank});
  HostTensor empty_rows = HostTensor::allocate(Type::Bool, {rows});
  const std::span<int64_t> filled_coordinates = filled_indices.elements<int64_t>();
  const std::span<bool> is_empty = empty_rows.elements<bool>();
  for (int64_t row = 0, start = 0; row < rows; ++row) {
    is_empty[row] = next[row] == 0;
    filled_coordinates[start * rank] = row;
    start += std::max<int64_t>(std::exchange(next[row], start), 1);
  }
  Sizes destinations(entries);
  for (int64_t entry = 0; entry < entries; ++entry) destinations[entry] = next[coordinates[entry * rank]]++;
  HostTensor filled_values = repeated(default_value, {total});
  scatter_rows(indices, destinations, filled_indices);
  scatter_rows(values, destinations, filled_values);
  return {filled_indices, filled_values, empty_rows, index_vector(Type::Int64, destinations)};
}

HostTensors reshape_sparse(HostCall& call) {
  const HostTensor& indices = of_rank(call.input(0), 2, "input_indices");
  const Sizes old_shape = vector_of_integers(call.input(1), "input_shape");
  Sizes shape = vector_of_integers(call.input(2), "new_shape");
  require(indices.sizes[1] == std::ssize(old_shape), "the indices and the shape of a sparse tensor do not agree");
  const int64_t count = dense_count(old_shape);
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    require(dense_count(shape) > 0, "a size cannot be inferred beside a size of 0");
    *free = count / dense_count(shape);
  }
  require(dense_count(shape) == count, "the new shape has another number of elements");
  if (shape == old_shape) return {indices, call.input(1)};

  const int64_t entries = indices.sizes[0];
  require(entries == 0 || count > 0, "a sparse tensor with an empty shape has entries");
  HostTensor result = HostTensor::allocate(Type::Int64, {entries, std::ssize(shape)});
  const Sizes strides = Layout::dense(shape).strides;
  const int64_t* from = indices.elements<int64_t>().data();
  int64_t* to = result.elements<int64_t>().data();
  for (int64_t entry = 0; entry < entries && !shape.empty(); ++entry) {
    int64_t position = 0;
    for (const int64_t size : old_shape) position = (position * size) + *from++;
    for (const int64_t stride : strides) *to++ = std::exchange(position, position % stride) / stride;
  }
  return {result, index_vector(Type::Int64, shape)};
}

HostTensors sparse_to_dense(HostCall& call, bool validates) {
  const HostTensor& indices = call.input(0);
  const Sizes shape = requested(vector_of_integers(call.input(1), "output_shape"));
  const HostTensor& values = call.input(2);
  require(indices.rank() <= 2, "sparse_indices must have 2 axes at most");
  const int64_t entries = indices.rank() > 0 ? indices.sizes[0] : 1;
  require(std::ssize(shape) == (indices.rank() > 1 ? indices.sizes[1] : 1) && !shape.empty(),
          "the indices and the shape of a sparse tensor do not agree");
  require(values.rank() == 0 || values.sizes == Sizes{entries}, "there must be one value, or one for each index");
  const Sizes positions = flat_positions(indices.ints(), entries, shape);
  require(!validates || std::ranges::adjacent_find(positions, std::greater_equal()) == positions.end(),
          "the indices of a sparse tensor are repeated or out of order");
  HostTensor result = repeated(of_rank(call.input(3), 0, "default_value"), shape);
  scatter_rows(values.rank() == 0 ? repeated(values, {entries}) : values, positions, result);
  return {result};
}

HostKernel prepare_sparse_to_dense(const HostNode& node) {
  require_types(node, Elements::Any);
  return [validates = node.attributes.flag("validate_indices")](HostCall& call) {
    return sparse_to_dense(call, validates);
  };
}

HostTensors reorder_sparse(HostCall& call) {
  SparseTensor sparse = SparseTensor::of(call);
  sparse.sort();
  return {sparse.indices(), sparse.values};
}

/// The inputs are all the indices, then all the values, then all the shapes.
HostTensors concatenate_sparse(HostCall& call, int64_t given_axis) {
  const int parts = static_cast<int>(call.inputs.size() / 3);
  SparseTensor whole{.shape = vector_of_integers(call.input(2 * parts), "dense_shape")};
  const int axis = axis_of(given_axis, whole.rank());
  whole.shape[axis] = 0;
  HostTensors values;
  for (int i = 0; i < parts; ++i) {
    SparseTensor part = SparseTensor::of(call.input(i), call.input(parts + i), call.input((2 * parts) + i));
    require(part.rank() == whole.rank(), "sparse tensors to join must have one rank");
    const int64_t offset = whole.shape[axis];
    const int64_t length = std::exchange(part.shape[axis], offset);
    require(part.shape == whole.shape, "sparse tensors to join may differ only along the axis");
    require(!__builtin_add_overflow(offset, length, &whole.shape[axis]), "a dense shape is too large");
    part.sort(axis);
    for (int64_t entry = 0; entry < part.count(); ++entry) part.at(entry)[axis] += offset;
    std::ranges::copy(part.coordinates, std::back_inserter(whole.coordinates));
    values.push_back(part.values);
  }
  whole.values = concatenated(values);
  whole.sort();
  return whole.tensors();
}

HostKernel prepare_sparse_concatenation(const HostNode& node) {
  require_types(node, Elements::Any);
  return [axis = node.attributes.integer("concat_dim")](HostCall& call) { return concatenate_sparse(call, axis); };
}

HostTensors slice_sparse(HostCall& call) {
  SparseTensor sparse = SparseTensor::of(call);
  const Sizes starts = vector_of_integers(call.input(3), "start");
  const Sizes sizes = vector_of_integers(call.input(4), "size");
  require(std::ssize(starts) == sparse.rank() && std::ssize(sizes) == sparse.rank(),
          "start and size must have an element for each axis");
  for (int64_t axis = 0; axis < sparse.rank(); ++axis) {
    require(sizes[axis] >= 0, "a size is negative");
    sparse.shape[axis] = std::clamp<int64_t>(sparse.shape[axis] - starts[axis], 0, sizes[axis]);
  }
  Sizes kept;
  for (int64_t entry = 0; entry < sparse.count(); ++entry) {
    bool is_inside = true;
    for (int64_t axis = 0; int64_t& coordinate : sparse.at(entry)) {
      coordinate -= starts[axis];
      is_inside &= coordinate >= 0 && coordinate < sizes[axis];
      ++axis;
    }
    if (is_inside) kept.push_back(entry);
  }
  sparse.select(kept);
  return sparse.tensors();
}

/// Adds each value to the element of `dense` at its position.
void add_entries(const HostTensor& values, const Sizes& positions, const HostTensor& dense) {
  with_number(dense.type, [&]<class Number>(Number) {
    Number* sums = dense.elements<Number>().data();
    for (size_t entry = 0; const Number value : values.elements<Number>()) sums[positions[entry++]] += value;
  });
}

HostTensors sum_sparse(HostCall& call, bool keeps_axes) {
  SparseTensor sparse = SparseTensor::of(call);
  require(call.input(3).rank() <= 1, "reduction_axes must be a scalar or a vector");
  for (const int64_t axis : call.input(3).ints()) sparse.shape[axis_of(axis, sparse.rank())] = -1;
  Sizes sizes;
  for (int64_t axis = 0; axis < sparse.rank(); ++axis) {
    if (sparse.shape[axis] >= 0 || keeps_axes) sizes.push_back(std::abs(sparse.shape[axis]));
    if (sparse.shape[axis] >= 0) continue;
    sparse.shape[axis] = 1;
    for (int64_t entry = 0; entry < sparse.count(); ++entry) sparse.at(entry)[axis] = 0;
  }
  HostTensor result = HostTensor::zeros(sparse.values.type, requested(sizes));
  add_entries(sparse.values, flat_positions(sparse.coordinates, sparse.count(), sparse.shape), result);
  return {result};
}

HostKernel prepare_sparse_sum(const HostNode& node) {
  require_types(node, Elements::Numbers);
  return [keeps_axes = node.attributes.flag("keep_dims")](HostCall& call) { return sum_sparse(call, keeps_axes); };
}

HostTensors add_sparse_to_dense(HostCall& call) {
  constexpr int kHighestRank = 5;
  const SparseTensor sparse = SparseTensor::of(call);
  require(sparse.shape == call.input(3).sizes, "the sparse and the dense tensor must have one shape");
  require(sparse.rank() >= 1 && sparse.rank() <= kHighestRank, "the tensors must have 1 to 5 axes");
  const Sizes positions = flat_positions(sparse.coordinates, sparse.count(), sparse.shape);
  HostTensor result = writable(call.input(3));
  add_entries(sparse.values, positions, result);
  return {result};
}

HostTensor transposed_matrix(const HostTensor& matrix) {
  const Layout walk = Layout::dense(matrix.sizes).transposed({1, 0});
  Sizes positions(walk.count());
  if (!positions.empty()) walk.offsets(0, walk.count(), positions.data());
  return gathered(matrix, positions, walk.sizes);
}

/// Each entry adds a multiple of one row of the dense matrix to one row of the product.
HostTensors multiply_sparse(HostCall& call, bool transposes_sparse, const HostTensor& dense) {
  SparseTensor sparse = SparseTensor::of(call);
  const int row_axis = transposes_sparse ? 1 : 0;
  require(sparse.rank() == 2 && sparse.shape[1 - row_axis] == dense.sizes[0], "the matrices cannot be multiplied");
  const int64_t columns = dense.sizes[1];
  HostTensor result = HostTensor::zeros(dense.type, requested({sparse.shape[row_axis], columns}));
  if (result.count() == 0 || dense.count() == 0) return {result};
  flat_positions(sparse.coordinates, sparse.count(), sparse.shape);
  with_element_type<float, double>(dense.type, [&]<class Real>(Real) {
    const Real* from = dense.elements<Real>().data();
    Real* to = result.elements<Real>().data();
    for (int64_t entry = 0; const Real value : sparse.values.elements<Real>()) {
      const std::span<const int64_t> place = sparse.at(entry++);
      combine_row(to + (place[row_axis] * columns), from + (place[1 - row_axis] * columns), columns,
                  [value](Real sum, Real each) { return sum + (value * each); });
    }
  });
  return {result};
}

HostKernel prepare_sparse_product(const HostNode& node) {
  require_types(node, Elements::Floats);
  const bool transposes_sparse = node.attributes.flag("adjoint_a");
  const bool transposes_dense = node.attributes.flag("adjoint_b");
  const auto as_rows = [transposes_dense](const HostTensor& dense) {
    of_rank(dense, 2, "the dense matrix");
    return transposes_dense ? transposed_matrix(dense) : dense;
  };
  std::optional<HostTensor> weights;
  if (node.input_count() > 3 && node.constants[3]) weights = as_rows(node.constant(3));
  return [=](HostCall& call) {
    return multiply_sparse(call, transposes_sparse, weights ? *weights : as_rows(call.input(3)));
  };
}

}  // namespace

std::vector<HostOp> sparse_tensor_ops() {
  return {
      {"SparseFillEmptyRows", taking<Elements::Any, fill_empty_rows>, for_outputs<0, 1>},
      {"SparseReshape", as_it_is<reshape_sparse>},
      {"SparseToDense", prepare_sparse_to_dense, unless_constant<1>},
      {"SparseReorder", taking<Elements::Any, reorder_sparse>},
      {"SparseConcat", prepare_sparse_concatenation},
      {"SparseSlice", taking<Elements::Any, slice_sparse>, for_outputs<0, 1>},
      {"SparseReduceSum", prepare_sparse_sum, unless_constant<2>},
      {"SparseTensorDenseAdd", taking<Elements::Numbers, add_sparse_to_dense>},
      {"SparseTensorDenseMatMul", prepare_sparse_product},
  };
}

}  // namespace tfgraft::native
