// Ops whose output sizes depend on the data: sparse and ragged tensors, segments and parsed examples.

#include <algorithm>

#include "tfgraft/ops/families.h"

namespace tfgraft {
namespace {

/// Sets the shapes of the indices, values and dense shape of a sparse tensor.
void set_sparse(const Site& site, const Dim& rank, int indices, int values, int dense_shape) {
  const Dim entries = Dim::fresh();
  site.set({entries, rank}, indices);
  site.set({entries}, values);
  site.set({rank}, dense_shape);
}

/// Each path is a sparse tensor, and the last output has the chance of each.
void decoded_paths_shape(const Site& site) {
  const int paths = site.node.num_outputs() / 3;
  for (int i = 0; i < paths; ++i) set_sparse(site, 2, i, paths + i, (2 * paths) + i);
  site.set({site.dims(0, 3)[1], paths}, 3 * paths);
}

void segments_shape(const Site& site) {
  require(site.rank(0) > 0);
  site.set(concat({Dims(1), std::span(site.dims(0)).subspan(1)}));
}

void partition_shape(const Site& site) {
  require(site.rank(1) <= site.rank(0));
  for (int output = 0; output < site.node.num_outputs(); ++output)
    site.set(concat({Dims(1), std::span(site.dims(0)).subspan(site.rank(1))}), output);
}

/// The second versions have an axis, or an empty vector for none.
void unique_shape(const Site& site) {
  for (int output = 1; output < std::ssize(site.outputs); ++output) site.set(Dims(1), output);
  const Ints axes = site.inputs.size() > 1 ? site.ints(1) : Ints();
  if (!axes.empty() && site.rank(0) < 0) return;
  Dims dims = axes.empty() ? site.dims(0, 1) : site.dims(0);
  Dim& length = dims[axes.empty() ? 0 : normalize_axis(axes.front(), std::ssize(dims))];
  site.set({length}, 1);
  length = Dim::fresh();
  if (site.outputs.size() > 2) site.set({length}, 2);
  site.set(std::move(dims));
}

void dense_bincount_shape(const Site& site) {
  const Dim bins = site.elements(1, 1)[0];
  site.set(site.rank(0) == 2 ? Dims{site.dims(0)[0], bins} : Dims{bins});
}

void sparse_bincount_shape(const Site& site) {
  const Dim bins = site.elements(3, 1)[0];
  if (const auto shape = site.in(2).elements()) site.set(shape->size() > 1 ? Dims{shape->front(), bins} : Dims{bins});
}

/// The rank of a sparse tensor shows in both its indices and its dense shape.
Dim sparse_rank(const Site& site, int indices, int dense_shape) {
  return either(site.dims(indices, 2)[1], site.dims(dense_shape, 1)[0]);
}

void sparse_concat_shape(const Site& site) {
  set_sparse(site, sparse_rank(site, 0, site.node.num_inputs() / 3 * 2), 0, 1, 2);
}

void sparse_reduction_shape(const Site& site) {
  const auto shape = site.in(2).elements();
  if (!shape) return;
  std::vector<bool> reduced(shape->size());
  for (const int64_t axis : site.ints(3)) reduced[normalize_axis(axis, std::ssize(*shape))] = true;
  Dims dims;
  for (size_t axis = 0; axis < reduced.size(); ++axis) {
    if (!reduced[axis] || site.node.flag("keep_dims")) dims.push_back(reduced[axis] ? 1 : (*shape)[axis]);
  }
  site.set(std::move(dims));
}

void sparse_product_shape(const Site& site) {
  site.set(
      {site.elements(2, 2)[site.node.flag("adjoint_a") ? 1 : 0], site.dims(3, 2)[site.node.flag("adjoint_b") ? 0 : 1]});
}

/// The splits of each ragged axis are followed by the values, among the inputs and among the outputs.
void ragged_gather_shape(const Site& site) {
  const int values = site.node.num_outputs() - 1;
  for (int output = 0; output < values; ++output) site.set(Dims(1), output);
  if (site.rank(-2) > 0) site.set(concat({Dims(1), std::span(site.dims(-2)).subspan(1)}), values);
}

void ragged_to_sparse_shape(const Site& site) {
  set_sparse(site, site.rank(-1) < 0 ? Dim() : Dim(site.node.num_inputs() - 1 + site.rank(-1)), 0, 1, 2);
}

void ragged_to_dense_shape(const Site& site) {
  const auto partitions = site.node.list<std::string>("row_partition_types");
  const int64_t levels = std::ssize(partitions) - std::ranges::count(partitions, "FIRST_DIM_SIZE");
  require(site.rank(1) > 0 && levels > 0);
  Dims dims = concat({Dims(levels + 1), std::span(site.dims(1)).subspan(1)});
  const Dims wanted = site.rank(0) == 1 ? site.elements(0, dims.size()) : Dims(dims.size());
  for (int64_t axis = 0; axis <= levels; ++axis) {
    if (wanted[axis].non_negative()) dims[axis] = wanted[axis];
  }
  if (wanted[0] == -1 || site.rank(0) == 0)
    dims[0] = partitions.front() == "ROW_SPLITS" ? site.dims(3, 1)[0] - 1 : site.elements(3, 1)[0];
  site.set(std::move(dims));
}

constexpr OpEntry kSparseOps[] = {
    {.names = "Where",
     .shape = [](const Site& site) { site.set({Dim(), site.in(0).dims ? Dim(site.rank(0)) : Dim()}); }},
    {.names = "Unique UniqueWithCounts", .shape = unique_shape},
    {.names = "UniqueV2 UniqueWithCountsV2", .constants = {1}, .shape = unique_shape},
    {.names = "ListDiff",
     .shape = [](const Site& site) { site.outputs[0].dims = site.outputs[1].dims = Dims{Dim::fresh()}; }},
    {.names = "DynamicPartition", .ranked = {0, 1}, .shape = partition_shape},
    {.names = "Bincount", .shape = [](const Site& site) { site.set(site.elements(1, 1)); }},
    {.names = "DenseBincount", .ranked = {0}, .shape = dense_bincount_shape},
    {.names = "SparseBincount", .shape = sparse_bincount_shape},
    {.names = "RaggedBincount",
     .shape = [](const Site& site) { site.set({site.dims(0, 1)[0] - 1, site.elements(2, 1)[0]}); }},
    {.names = "RaggedRange", .shape = [](const Site& site) { site.outputs[0].dims = site.outputs[1].dims = Dims(1); }},
    {.names = "RaggedGather", .shape = ragged_gather_shape},
    {.names = "RaggedTensorToSparse", .shape = ragged_to_sparse_shape},
    {.names = "RaggedTensorToTensor", .ranked = {1}, .shape = ragged_to_dense_shape},
    {.names = "CTCGreedyDecoder CTCBeamSearchDecoder", .shape = decoded_paths_shape},
    {.names = "StringSplit StringSplitV2", .shape = [](const Site& site) { set_sparse(site, 2, 0, 1, 2); }},
    {.names = "StringNGrams",
     .shape =
         [](const Site& site) {
           site.set(Dims(1));
           site.set(site.dims(1, 1), 1);
         }},
    {.names = "SparseToDense", .shape = [](const Site& site) { shape_from(site, 1); }},
    {.names = "ScatterNd", .shape = [](const Site& site) { shape_from(site, 2); }},
    {.names = "TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax",
     .shape = same_shape},
    {.names = "SparseReshape",
     .shape =
         [](const Site& site) {
           site.set({site.dims(0, 2)[0], site.dims(2, 1)[0]});
           site.set(site.dims(2, 1), 1);
         }},
    {.names = "SparseFillEmptyRows",
     .shape =
         [](const Site& site) {
           const Dim entries = Dim::fresh();
           site.set({entries, site.dims(0, 2)[1]});
           site.set({entries}, 1);
           site.set(Dims(1), 2);
           site.set({site.dims(0, 2)[0]}, 3);
         }},
    {.names = "SparseReorder",
     .shape =
         [](const Site& site) {
           site.set(site.dims(0, 2));
           site.set(site.dims(1, 1), 1);
         }},
    {.names = "SparseConcat", .shape = sparse_concat_shape},
    {.names = "SparseSlice", .shape = [](const Site& site) { set_sparse(site, sparse_rank(site, 0, 2), 0, 1, 2); }},
    {.names = "SparseReduceSum", .constants = {3}, .shape = sparse_reduction_shape},
    {.names = "SparseTensorDenseAdd", .shape = [](const Site& site) { site.outputs[0].dims = site.in(3).dims; }},
    {.names = "SparseTensorDenseMatMul", .shape = sparse_product_shape},
    {.names = "SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin", .ranked = {0}, .shape = segments_shape},
    {.names = "SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", .ranked = {0}, .shape = segments_shape},
    {.names = "SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments",
     .ranked = {0},
     .shape =
         [](const Site& site) {
           require(site.rank(0) > 0);
           site.set(concat({site.elements(3, 1), std::span(site.dims(0)).subspan(1)}));
         }},
    {.names = "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin",
     .ranked = {0, 1},
     .shape =
         [](const Site& site) {
           require(site.rank(1) <= site.rank(0));
           site.set(concat({site.elements(2, 1), std::span(site.dims(0)).subspan(site.rank(1))}));
         }},
};

}  // namespace

OpFamily sparse_ops() { return kSparseOps; }

}  // namespace tfgraft
