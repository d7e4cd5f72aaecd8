// A function for each kind of step. It returns the step's outputs, and throws std::invalid_argument where TensorFlow
// would refuse the inputs. These are the only checks of sizes, for every device.
#pragma once

#include "engine/plan/planner.h"

namespace tfgraft::native {

/// The planner binds constants itself.
inline Views plan(const step::Constant& /*step*/, Planner& /*planner*/) { return {}; }

/// The stages of a program leave these two kinds out.
inline Views plan(const step::OneOf<step::Host, step::Flow> auto& /*step*/, Planner& /*planner*/) {
  throw std::invalid_argument("the step cannot be planned");
}

// reshaping.cpp
Views plan(const step::Shape& step, Planner& planner);
Views plan(const step::Size& step, Planner& planner);
Views plan(const step::Reshape& step, Planner& planner);
Views plan(const step::ExpandDims& step, Planner& planner);
Views plan(const step::Squeeze& step, Planner& planner);
Views plan(const step::EnsureShape& step, Planner& planner);
Views plan(const step::Transpose& step, Planner& planner);
Views plan(const step::Reverse& step, Planner& planner);
Views plan(const step::Tile& step, Planner& planner);
Views plan(const step::Broadcast& step, Planner& planner);
Views plan(const step::Fill& step, Planner& planner);
Views plan(const step::DepthToSpace& step, Planner& planner);
Views plan(const step::SpaceToDepth& step, Planner& planner);
Views plan(const step::SpaceToBatch& step, Planner& planner);
Views plan(const step::BatchToSpace& step, Planner& planner);

// slicing.cpp
Views plan(const step::Slice& step, Planner& planner);
Views plan(const step::StridedSlice& step, Planner& planner);
Views plan(const step::Split& step, Planner& planner);
Views plan(const step::UnevenSplit& step, Planner& planner);
Views plan(const step::Unpack& step, Planner& planner);
Views plan(const step::Concat& step, Planner& planner);
Views plan(const step::Pack& step, Planner& planner);
Views plan(const step::Pad& step, Planner& planner);
Views plan(const step::MirrorPad& step, Planner& planner);

// indexing.cpp
Views plan(const step::Gather& step, Planner& planner);
Views plan(const step::Range& step, Planner& planner);
Views plan(const step::OneHot& step, Planner& planner);
Views plan(const step::ReverseSequence& step, Planner& planner);
Views plan(const step::SegmentReduce& step, Planner& planner);
Views plan(const step::EmbeddingBags& step, Planner& planner);

// arithmetic.cpp
Views plan(const step::Elementwise& step, Planner& planner);
Views plan(const step::Reduce& step, Planner& planner);
Views plan(const step::ArgExtreme& step, Planner& planner);
Views plan(const step::TopK& step, Planner& planner);
Views plan(const step::Cumsum& step, Planner& planner);
Views plan(const step::Quantize& step, Planner& planner);
Views plan(const step::Dequantize& step, Planner& planner);

// products.cpp
Views plan(const step::Dense& step, Planner& planner);
Views plan(const step::BatchProduct& step, Planner& planner);
Views plan(const step::Einsum& step, Planner& planner);
Views plan(const step::Attention& step, Planner& planner);

// images.cpp
Views plan(const step::Convolution& step, Planner& planner);
Views plan(const step::TransposedConvolution& step, Planner& planner);
Views plan(const step::Pool& step, Planner& planner);
Views plan(const step::Resize& step, Planner& planner);

// recurrences.cpp
Views plan(const step::Recurrence& step, Planner& planner);
Views plan(const step::BlockLstm& step, Planner& planner);

// What those functions share.

/// A dense view as [outer, length, inner], where `length` joins the axes [begin, end).
inline View around_axes(const View& x, int begin, int end) {
  return x.reshaped({count_of(part_of(x.sizes, 0, begin)), count_of(part_of(x.sizes, begin, end)),
                     count_of(part_of(x.sizes, end, x.rank()))});
}

/// A dense view as [rows, columns]. The axes before `first_column_axis` are the rows.
inline View as_matrix(const View& x, int first_column_axis) {
  return x.reshaped(
      {count_of(part_of(x.sizes, 0, first_column_axis)), count_of(part_of(x.sizes, first_column_axis, x.rank()))});
}

/// Pads a dense view. `margins` has the number of elements before and after each axis.
View padded(const View& x, const Sizes& margins, const std::optional<View>& filler, Planner& planner);

/// A layer's data: floats, or bytes if its arithmetic says so.
View layer_data(const Layer& layer, Planner& planner);
/// Checks the rest of the layer, and allocates its result. The bias has `columns` numbers.
launch::Layer plan_layer(const Layer& layer, View x, View kernel, const Sizes& result_sizes, int64_t columns,
                         Planner& planner);

}  // namespace tfgraft::native
