// On a CPU, only XLA runs a Conv3D with groups or dilations. Conv2D has both, and a volume's convolution is the sum,
// over the planes of its filter, of the convolutions of its frames. For a filter of depth 3, with no padding,
//
//   Conv3D(x, w)  ==  Conv2D(x[:, 0:d-2], w[0]) + Conv2D(x[:, 1:d-1], w[1]) + Conv2D(x[:, 2:d], w[2])
//
// where the frames are moved into the batch, and back again.
#include "tfgraft/passes/split_conv3d.h"

#include <algorithm>

#include "tfgraft/ops/views.h"

namespace tfgraft {
namespace {

/// The window of a Conv3D along its first spatial axis.
struct DepthWindow {
  int64_t planes;
  int64_t stride;
  int64_t dilation;

  int64_t reach() const { return ((planes - 1) * dilation) + 1; }
};

Ints without_depth(Ints numbers) {
  numbers.erase(numbers.begin() + 1);
  return numbers;
}

Value slice_of_sizes(const NodeBuilder& build, Value tensor, int64_t begin, int64_t count) {
  return build.add(op::Slice, {build.add(op::Shape, {tensor}), build.ints({begin}), build.ints({count})});
}

Value joined_sizes(const NodeBuilder& build, Values parts) {
  parts.push_back(build.integer(0));
  return build.add(op::ConcatV2, parts);
}

/// The frames that one plane of the filter meets.
Value frames_for_plane(const NodeBuilder& build, Value volume, const DepthWindow& window, int64_t plane) {
  const Value count = build.add(op::Sub, {slice_of_sizes(build, volume, 1, 1), build.integer(window.reach() - 1)});
  const Value sizes = joined_sizes(build, {build.ints({-1}), count, build.ints({-1, -1, -1})});
  const Value frames = build.add(op::Slice, {volume, build.ints({0, plane * window.dilation, 0, 0, 0}), sizes});
  if (window.stride == 1) return frames;
  return build.add(op::StridedSlice, {frames, build.ints({0, 0}), build.ints({0, 0}), build.ints({1, window.stride})},
                   {{"begin_mask", 3}, {"end_mask", 3}});
}

}  // namespace

bool can_split_conv3d(const Node& node, const Facts& facts) {
  const ConvView conv = ConvView::of(node).value();
  const Fact& volume = facts[conv.image()];
  const Fact& filter = facts[conv.filter()];
  const auto is_spatial = [](const Ints& steps) {
    return steps.size() == 5 && steps.front() == 1 && steps.back() == 1 && std::ranges::min(steps) > 0;
  };
  if (volume.rank() != 5 || filter.rank() != 5 || !is_spatial(conv.strides()) || !is_spatial(conv.dilations()))
    return false;
  const Dim planes = filter.dims.value().front();
  const bool knows_padding = conv.padding() == "VALID" || conv.strides()[1] == 1 || volume.dims.value()[1].is_number();
  return planes.is_number() && planes.number() > 0 && knows_padding;
}

void split_conv3d(Node& node, const Facts& facts, GraphEditor& editor) {
  const ConvView conv = ConvView::of(node).value();
  const Dims sizes = facts[conv.image()].dims.value();
  const Dims filter_sizes = facts[conv.filter()].dims.value();
  if (sizes[4] == filter_sizes[3] && conv.dilations() == Ints(5, 1)) return;

  const DepthWindow window{filter_sizes[0].number(), conv.strides()[1], conv.dilations()[1]};
  const NodeBuilder build = editor.beside(node);
  Value volume = conv.image();
  if (conv.padding() == "SAME") {
    const int64_t unreached = window.stride == 1 ? 0 : (sizes[1].number() - 1) % window.stride;
    const int64_t total = std::max<int64_t>(window.reach() - 1 - unreached, 0);
    const Ints margins{0, 0, total / 2, total - (total / 2), 0, 0, 0, 0, 0, 0};
    volume = build.add(op::Pad, {volume, build.constant(Tensor::from_ints(DType::I32, {5, 2}, margins))});
  }
  const Node& planes = *build.add(op::Unpack, {conv.filter()}, {{"num", window.planes}}).node;
  const Attrs attrs{{"strides", without_depth(conv.strides())},
                    {"dilations", without_depth(conv.dilations())},
                    {"padding", conv.padding()}};
  const Value image_sizes = joined_sizes(build, {build.ints({-1}), slice_of_sizes(build, volume, 2, 3)});
  Value frames;
  Value sum;
  for (int plane = 0; plane < window.planes; ++plane) {
    frames = frames_for_plane(build, volume, window, plane);
    const Value term =
        build.add(op::Conv2D, {build.add(op::Reshape, {frames, image_sizes}), planes.output(plane)}, attrs);
    sum = sum ? build.add(op::AddV2, {sum, term}) : term;
  }
  editor.become(node, op::Reshape,
                {sum, joined_sizes(build, {slice_of_sizes(build, frames, 0, 2), slice_of_sizes(build, sum, 1, 3)})});
}

}  // namespace tfgraft
