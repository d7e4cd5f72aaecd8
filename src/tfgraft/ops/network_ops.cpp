// Convolutions, pooling and normalisation.

#include "tfgraft/ops/families.h"
#include "tfgraft/ops/layout.h"

namespace tfgraft {
namespace {

Ints per_axis(const Node& node, std::string_view attr, size_t rank) {
  Ints values = node.attrs.find(attr) ? node.ints(attr) : Ints(rank, 1);
  require(values.size() == rank);
  for (const int64_t value : values) require(value > 0);
  return values;
}

/// The number of places that a window takes along one axis.
Dim window_count(const Node& node, size_t rank, int axis, const Dim& length, const Dim& window) {
  const int64_t stride = per_axis(node, "strides", rank)[axis];
  const std::string& padding = node.text("padding");
  if (padding == "SAME") return ceil_div(length, stride);
  Dim padded = length;
  if (padding == "EXPLICIT") {
    const Ints pads = node.ints("explicit_paddings");
    require(pads.size() == 2 * rank);
    padded = padded + pads[2L * axis] + pads[(2L * axis) + 1];
  }
  const Dim reach = ((window - 1) * per_axis(node, "dilations", rank)[axis]) + 1;
  const Dim count = floor_div(padded - reach + stride, stride);
  return count.is_number() && count.number() < 0 ? Dim() : count;
}

template <int Rank, bool Depthwise = false>
void convolution_shape(const Site& site) {
  Dims dims = site.dims(0, Rank);
  const Dims filter = site.dims(1, Rank);
  for (int i = 0; i < Rank - 2; ++i) {
    const int axis = first_spatial_axis(site.node) + i;
    dims[axis] = window_count(site.node, Rank, axis, dims[axis], filter[i]);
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

template <int Rank>
void pool_shape(const Site& site) {
  Dims dims = site.dims(0, Rank);
  const Ints window = per_axis(site.node, "ksize", Rank);
  for (int axis = 0; axis < Rank; ++axis) dims[axis] = window_count(site.node, Rank, axis, dims[axis], window[axis]);
  site.set(std::move(dims));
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
     .operand_rank = 4,
     .shape = convolution_shape<4>,
     .follow = first_axis_only,
     .precision = Precision::Allow,
     .work = filter_work<1>},
    {.names = "Conv3D",
     .shape = convolution_shape<5>,
     .follow = first_axis_only,
     .precision = Precision::Allow,
     .work = filter_work<1>},
    {.names = "DepthwiseConv2dNative",
     .operand_rank = 4,
     .shape = convolution_shape<4, true>,
     .follow = first_axis_only,
     .precision = Precision::Allow,
     .work = filter_work<2>},
    {.names = "_FusedConv2D", .shape = convolution_shape<4>, .work = filter_work<1>},
    {.names = "_FusedDepthwiseConv2dNative", .shape = convolution_shape<4, true>, .work = filter_work<2>},
    {.names = "QuantizedConv2D", .shape = convolution_shape<4>},
    {.names = "Conv2DBackpropInput",
     .shape = transposed_convolution_shape<4>,
     .follow = [](const Site&, int input, int axis) { return input == 2 && axis == 0 ? 0 : kMixes; },
     .sizes = {0},
     .precision = Precision::Allow,
     .work = [](const Site& site) { return site.rank(1) == 4 ? filter_work<2>(site) * site.dims(1)[3] : Dim(); }},
    {.names = "Conv3DBackpropInputV2",
     .shape = transposed_convolution_shape<5>,
     .follow = [](const Site&, int input, int axis) { return input == 2 && axis == 0 ? 0 : kMixes; },
     .sizes = {0}},
    {.names = "MaxPool", .shape = pool_shape<4>, .follow = first_axis_only, .precision = Precision::Clear},
    {.names = "AvgPool", .shape = pool_shape<4>, .follow = first_axis_only, .precision = Precision::Infer},
    {.names = "MaxPool3D AvgPool3D", .shape = pool_shape<5>, .follow = first_axis_only},
    {.names = "QuantizedMaxPool QuantizedAvgPool", .shape = pool_shape<4>},
    {.names = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
     .shape = batch_norm_shape,
     .follow = batch_norm_axis,
     .precision = Precision::Infer},
    {.names = "LRN", .shape = [](const Site& site) { site.set(site.dims(0, 4)); }, .follow = first_axis_only},
};

}  // namespace

OpFamily network_ops() { return kNetworkOps; }

}  // namespace tfgraft
