// Convolutions, pooling and normalisation.

#include <cmath>

#include "tfgraft/ops/families.h"
#include "tfgraft/ops/layout.h"

namespace tfgraft {
namespace {

/// The window's sizes, strides or dilations. MaxPoolV2 takes as inputs what the others hold in attrs.
Ints per_axis(const Site& site, std::string_view attr, size_t rank) {
  Ints values = site.node.attrs.find(attr) ? site.node.ints(attr) : Ints(rank, 1);
  if (site.node.op() == op::MaxPoolV2 && attr == "ksize") values = site.ints(1);
  if (site.node.op() == op::MaxPoolV2 && attr == "strides") values = site.ints(2);
  require(values.size() == rank);
  for (const int64_t value : values) require(value > 0);
  return values;
}

/// The number of places that a window takes along one axis.
Dim window_count(const Site& site, size_t rank, int axis, const Dim& length, const Dim& window) {
  const Node& node = site.node;
  const int64_t stride = per_axis(site, "strides", rank)[axis];
  const std::string& padding = node.text("padding");
  if (padding == "SAME") return ceil_div(length, stride);
  Dim padded = length;
  if (padding == "EXPLICIT") {
    const Ints pads = node.ints("explicit_paddings");
    require(pads.size() == 2 * rank);
    padded = padded + pads[2L * axis] + pads[(2L * axis) + 1];
  }
  const int64_t dilation = per_axis(site, node.attrs.find("rates") ? "rates" : "dilations", rank)[axis];
  const Dim reach = ((window - 1) * dilation) + 1;
  // A window that is a little too long takes no place, and one that is longer still is an error.
  return truncated_count(padded - reach + stride, stride);
}

template <int Rank, bool Depthwise = false>
void convolution_shape(const Site& site) {
  Dims dims = site.dims(0, Rank);
  const Dims filter = site.dims(1, Rank);
  for (int i = 0; i < Rank - 2; ++i) {
    const int axis = first_spatial_axis(site.node) + i;
    dims[axis] = window_count(site, Rank, axis, dims[axis], filter[i]);
  }
  dims[channel_axis(site.node, Rank)] = Depthwise ? filter[Rank - 2] * filter[Rank - 1] : filter[Rank - 1];
  site.set(std::move(dims));
}

/// The product of the filter's first axes, leaving out the last `Skipped`.
template <int Skipped>
Dim filter_work(const Site& site) {
  return site.rank(1) >= Skipped ? product({site.dims(1).begin(), site.dims(1).end() - Skipped}) : Dim();
}

template <int Rank>
void transposed_convolution_shape(const Site& site) {
  Dims dims = site.in(0).elements().value_or(Dims(Rank));
  // Conv2DBackpropInput also takes height and width alone.
  if (Rank == 4 && dims.size() == 2)
    dims = channels_first(site.node) ? concat({Dims(2), dims}) : concat({Dims(1), dims, Dims(1)});
  require(dims.size() == Rank);
  dims[0] = either(site.dims(2, Rank)[0], dims[0]);
  site.set(std::move(dims));
}

void patches_shape(const Site& site) {
  Dims dims = site.dims(0, 4);
  const Ints window = per_axis(site, "ksizes", 4);
  for (const int axis : {1, 2}) dims[axis] = window_count(site, 4, axis, dims[axis], window[axis]);
  dims[3] = dims[3] * window[1] * window[2];
  site.set(std::move(dims));
}

template <int Rank>
void pool_shape(const Site& site) {
  Dims dims = site.dims(0, Rank);
  const Ints window = per_axis(site, "ksize", Rank);
  for (int axis = 0; axis < Rank; ++axis) dims[axis] = window_count(site, Rank, axis, dims[axis], window[axis]);
  site.set(std::move(dims));
}

void pool_with_positions_shape(const Site& site) {
  pool_shape<4>(site);
  site.outputs[1].dims = site.outputs[0].dims;
}

/// The first axis, unless the window spans or skips rows, or the positions of the maxima count them.
template <int Rank>
int pool_axis(const Site& site, int input, int axis) {
  const bool row_by_row = per_axis(site, "ksize", Rank)[0] == 1 && per_axis(site, "strides", Rank)[0] == 1;
  return row_by_row && !site.node.flag("include_batch_in_index") ? first_axis_only(site, input, axis) : kMixes;
}

/// The pooled images, and the boundaries of the cells along their height and their width.
void fractional_pool_shape(const Site& site) {
  Dims dims = site.dims(0, 4);
  const std::vector<float> ratios = site.node.list<float>("pooling_ratio");
  require(ratios.size() == dims.size());
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    require(ratios[axis] >= 1);
    if (ratios[axis] == 1) continue;
    const bool is_fixed = dims[axis].is_number() && std::in_range<int32_t>(dims[axis].number());
    // TensorFlow divides in float32 too.
    dims[axis] = is_fixed ? Dim(static_cast<int64_t>(static_cast<float>(dims[axis].number()) / ratios[axis])) : Dim();
  }
  site.set({dims[1] + 1}, 1);
  site.set({dims[2] + 1}, 2);
  site.set(std::move(dims));
}

/// Unless the node is deterministic, each run draws other cells.
int fractional_pool_axis(const Site& site, int input, int axis) {
  const bool row_by_row = site.node.flag("deterministic") && site.node.list<float>("pooling_ratio")[0] == 1;
  return row_by_row ? first_axis_only(site, input, axis) : kMixes;
}

void dilation_shape(const Site& site) {
  Dims dims = site.dims(0, 4);
  const Dims filter = site.dims(1, 3);
  for (const int axis : {1, 2}) dims[axis] = window_count(site, 4, axis, dims[axis], filter[axis - 1]);
  site.set(std::move(dims));
}

/// The inputs are the images, their new size if they are resized, the margins and the filter.
void padded_convolution_shape(const Site& site) {
  Dims dims = site.dims(0, 4);
  const Dims margins = site.elements(-2, 8);
  const Dims filter = site.dims(-1, 4);
  for (const int axis : {1, 2}) {
    if (site.node.op() == op::FusedResizeAndPadConv2D) dims[axis] = site.elements(1, 2)[axis - 1];
    const Dim padded = dims[axis] + margins[2L * axis] + margins[(2L * axis) + 1];
    dims[axis] = window_count(site, 4, axis, padded, filter[axis - 1]);
  }
  dims[0] = dims[0] + margins[0] + margins[1];
  dims[3] = filter[3];
  site.set(std::move(dims));
}

/// After the filter come vectors along the channels, and perhaps a whole batch of images to add.
int fused_convolution_axis(const Site& site, int input, int axis) {
  const bool is_images = input == 0 || (input > 1 && site.rank(input) == 4);
  return is_images && axis == 0 ? 0 : kMixes;
}

void batch_norm_shape(const Site& site) {
  const int rank = static_cast<int>(site.node.text("data_format").size());
  require(rank >= 2);
  Dims dims = site.dims(0, rank);
  Dim& channels = dims[channel_axis(site.node, rank)];
  channels = either(channels, site.dims(1, 1)[0]);
  site.set(std::move(dims));
}

/// In training mode each channel is normalised over all the other axes. Layer norm is often spelt that way, with the
/// rows as channels.
int batch_norm_axis(const Site& site, int input, int axis) {
  const int channels = channel_axis(site.node, site.rank(0));
  if (input != 0) return site.dims(input)[axis] == 0 ? kMixes : channels;
  return axis == channels || !site.node.flag("is_training") ? axis : kMixes;
}

constexpr OpEntry kNetworkOps[] = {
    {.names = "Conv2D",
     .trait = Trait::Convolution,
     .operand_rank = 4,
     .shape = convolution_shape<4>,
     .follow = first_axis_only,
     .precision = Precision::Allow,
     .work = filter_work<1>},
    {.names = "Conv3D",
     .trait = Trait::Convolution,
     .shape = convolution_shape<5>,
     .follow = first_axis_only,
     .precision = Precision::Allow,
     .work = filter_work<1>},
    {.names = "DepthwiseConv2dNative",
     .trait = Trait::Convolution,
     .operand_rank = 4,
     .shape = convolution_shape<4, true>,
     .follow = first_axis_only,
     .precision = Precision::Allow,
     .work = filter_work<2>},
    {.names = "_FusedConv2D", .shape = convolution_shape<4>, .follow = fused_convolution_axis, .work = filter_work<1>},
    {.names = "_FusedDepthwiseConv2dNative", .shape = convolution_shape<4, true>, .work = filter_work<2>},
    // TensorFlow's kernel for these computes every row from the first image, so splitting would change the answer.
    {.names = "FusedPadConv2D FusedResizeAndPadConv2D", .shape = padded_convolution_shape},
    {.names = "Dilation2D", .shape = dilation_shape, .follow = first_axis_only},
    {.names = "ExtractImagePatches", .shape = patches_shape, .follow = first_axis_only},
    {.names = "QuantizedConv2D", .shape = with_range<convolution_shape<4>>},
    {.names = "Conv2DBackpropInput",
     .trait = Trait::Convolution,
     .shape = transposed_convolution_shape<4>,
     .follow = [](const Site&, int input, int axis) { return input == 2 && axis == 0 ? 0 : kMixes; },
     .sizes = {0},
     .precision = Precision::Allow,
     .work = [](const Site& site) { return site.rank(1) == 4 ? filter_work<2>(site) * site.dims(1)[3] : Dim(); }},
    {.names = "Conv3DBackpropInputV2",
     .shape = transposed_convolution_shape<5>,
     .follow = [](const Site&, int input, int axis) { return input == 2 && axis == 0 ? 0 : kMixes; },
     .sizes = {0}},
    {.names = "MaxPool",
     .trait = Trait::Pooling,
     .shape = pool_shape<4>,
     .follow = pool_axis<4>,
     .precision = Precision::Clear},
    {.names = "MaxPoolV2", .constants = {1, 2}, .shape = pool_shape<4>, .follow = pool_axis<4>},
    {.names = "MaxPoolWithArgmax", .shape = pool_with_positions_shape, .follow = pool_axis<4>},
    {.names = "FractionalAvgPool FractionalMaxPool", .shape = fractional_pool_shape, .follow = fractional_pool_axis},
    {.names = "AvgPool",
     .trait = Trait::Pooling,
     .shape = pool_shape<4>,
     .follow = pool_axis<4>,
     .precision = Precision::Infer},
    {.names = "MaxPool3D AvgPool3D", .trait = Trait::Pooling, .shape = pool_shape<5>, .follow = pool_axis<5>},
    {.names = "QuantizedMaxPool QuantizedAvgPool", .shape = with_range<pool_shape<4>>},
    {.names = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
     .trait = Trait::BatchNorm,
     .shape = batch_norm_shape,
     .follow = batch_norm_axis,
     .precision = Precision::Infer},
    {.names = "LRN", .shape = [](const Site& site) { site.set(site.dims(0, 4)); }, .follow = first_axis_only},
};

}  // namespace

OpFamily network_ops() { return kNetworkOps; }

}  // namespace tfgraft
