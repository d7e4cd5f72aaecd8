// Ops that the native engine lacks are spelt in ones that it has.
#include "tfgraft/ops/layout.h"
#include "tfgraft/passes/rules.h"

namespace tfgraft {
namespace {

/// A tensor, and how the statistics of its channels are taken.
struct ChannelView {
  Value x;
  Ints other_axes;
  int channel_axis;
};

/// Keras 2 spells a layer norm as a batch norm of [1, rows, columns, 1], whose channels are the rows. As a matrix, that
/// is reduced along its last axis, which the engine does in one pass.
ChannelView channel_view_of(const Node& norm, Rewriter& rw) {
  const Value x = norm.input(0);
  if (!channels_first(norm)) return {x, {0, 1, 2}, 3};
  const Dims dims = rw.dims(x).value();
  if (dims[0] != Dim(1) || dims[3] != Dim(1) || !dims[2].is_number() || dims[2].number() == 0) return {x, {0, 2, 3}, 1};
  return {rw.add(op::Reshape, {x, rw.add_ints({-1, dims[2].number()})}), {1}, 0};
}

/// A batch norm that takes its statistics from the batch, and whose other outputs nothing reads.
Outcome spell_out_batch_norm(Node& root, Rewriter& rw) {
  if (!root.flag("is_training") || root.input(0).dtype() != DType::F32 || rw.rank(root.input(0)) != 4) return kNoMatch;
  for (const Value output : root.outputs()) {
    if (output.index > 0 && rw.is_needed(output)) return decline("its statistics are read");
  }
  const Dims channels{rw.dims(root.input(0)).value()[channel_axis(root, 4)]};
  if (rw.dims(root.input(1)) != channels || rw.dims(root.input(2)) != channels)
    return decline("its scale and offset are not known to fit its channels");
  if (root.attr<float>("exponential_avg_factor") != 1) return decline("it updates running statistics");

  const ChannelView view = channel_view_of(root, rw);
  const auto mean_of = [&](Value x) {
    return rw.add(op::Mean, {x, rw.add_ints(view.other_axes)}, {{"keep_dims", true}});
  };
  const auto by_channel = [&](Value vector) {
    Ints sizes(view.other_axes.size() + 1, 1);
    sizes[view.channel_axis] = -1;
    return rw.add(op::Reshape, {vector, rw.add_ints(sizes)});
  };
  const Value centred = rw.add(op::Sub, {view.x, mean_of(view.x)});
  const Value epsilon = rw.add_constant(Tensor::scalar(DType::F32, root.attr<float>("epsilon")));
  const Value variance = rw.add(op::AddV2, {mean_of(rw.add(op::Square, {centred})), epsilon});
  Value y = rw.add(op::Mul, {centred, rw.add(op::Rsqrt, {variance})});
  if (!rw.is_filled_with(root.input(1), 1)) y = rw.add(op::Mul, {y, by_channel(root.input(1))});
  if (!rw.is_filled_with(root.input(2), 0)) y = rw.add(op::AddV2, {y, by_channel(root.input(2))});
  if (view.x != root.input(0)) y = rw.add(op::Reshape, {y, rw.add_ints({1, -1, rw.dims(y).value()[1].number(), 1})});
  return rw.replace(root, y);
}

Outcome fix_pooling_window(Node& root, Rewriter& rw) {
  const Tensor window = rw.constant(root.input(1));
  const Tensor strides = rw.constant(root.input(2));
  if (!window || !strides || window.dims() != Ints{4} || strides.dims() != Ints{4} || rw.rank(root.output()) != 4)
    return kNoMatch;
  return rw.replace(root, rw.add(op::MaxPool, {root.input(0)},
                                 {{"ksize", window.ints()},
                                  {"strides", strides.ints()},
                                  {"padding", root.text("padding")},
                                  {"data_format", root.text("data_format")}}));
}

Outcome renew_bias_add(Node& root, Rewriter& rw) { return rw.replace(root, rw.add(op::BiasAdd, root.input_values())); }

constexpr Rule kRespellings[] = {
    {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", spell_out_batch_norm},
    {"MaxPoolV2", fix_pooling_window},
    {"BiasAddV1", renew_bias_add},
};

}  // namespace

Rules respelling_rules() { return kRespellings; }

}  // namespace tfgraft
