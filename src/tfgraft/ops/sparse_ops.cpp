// Ops whose output sizes depend on the data: sparse tensors, segments and parsed examples.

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

/// Both versions give the sparse features' three lists first, then the dense features.
void parse_example_shape(const Site& site) {
  const auto sparse = static_cast<int>(site.node.attr<Attr::List>("sparse_types").size());
  require(3L * sparse + std::ssize(site.node.attr<Attr::List>("dense_shapes")) <= std::ssize(site.outputs));
  for (int i = 0; i < sparse; ++i) set_sparse(site, site.rank(0) + 1, i, sparse + i, (2 * sparse) + i);
  for (int output = 3 * sparse; const Shape& shape : site.node.list<Shape>("dense_shapes")) {
    if (shape.dims) site.set(concat({site.dims(0), to_dims(*shape.dims)}), output);
    ++output;
  }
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

constexpr OpEntry kSparseOps[] = {
    {.names = "Where",
     .shape = [](const Site& site) { site.set({Dim(), site.in(0).dims ? Dim(site.rank(0)) : Dim()}); }},
    {.names = "Unique",
     .shape =
         [](const Site& site) {
           site.set(Dims(1));
           site.set(site.dims(0, 1), 1);
         }},
    {.names = "DynamicPartition", .ranked = {0, 1}, .shape = partition_shape},
    {.names = "Bincount", .shape = [](const Site& site) { site.set(site.elements(1, 1)); }},
    {.names = "ParseExample ParseExampleV2", .ranked = {0}, .shape = parse_example_shape},
    {.names = "StringSplit StringSplitV2", .shape = [](const Site& site) { set_sparse(site, 2, 0, 1, 2); }},
    {.names = "StringNGrams",
     .shape =
         [](const Site& site) {
           site.set(Dims(1));
           site.set(site.dims(1, 1), 1);
         }},
    {.names = "SparseToDense", .shape = [](const Site& site) { shape_from(site, 1); }},
    {.names = "ScatterNd", .shape = [](const Site& site) { shape_from(site, 2); }},
    {.names = "TensorScatterUpdate TensorScatterAdd TensorScatterSub", .shape = same_shape},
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
    {.names = "SegmentSum SegmentMean SegmentMax SegmentMin SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN",
     .ranked = {0},
     .shape = segments_shape},
    {.names = "SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments",
     .ranked = {0},
     .shape =
         [](const Site& site) {
           require(site.rank(0) > 0);
           site.set(concat({site.elements(3, 1), std::span(site.dims(0)).subspan(1)}));
         }},
    {.names = "UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin",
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
