// All that a device must be able to do. The planner has checked every size, so a device checks only values, such as an
// index. A view is dense unless its comment says that it may be strided.
//
// `reads`, `weights` and `writes` list a launch's views. Weights may be a constant that is stored narrow, and a device
// may rearrange them once for all plans. Any other constant is read as plain elements.
#pragma once

#include "engine/plan/view.h"
#include "program/steps.h"
#include "program/window_axis.h"

namespace tfgraft::native {

using WindowAxes = std::vector<WindowAxis>;
/// A place among a plan's trusted ranges, to which a launch reports the numbers that it rounds to bytes.
using RangeSlot = std::optional<size_t>;

namespace launch {

// Movement.

/// Both views may be strided, and have equal sizes.
struct Copy {
  static constexpr std::string_view kName = "Copy";
  View from;
  View to;

  auto reads() { return std::tie(from); }
  auto writes() { return std::tie(to); }
};

struct Pad {
  static constexpr std::string_view kName = "Pad";
  View x;
  /// A scalar. Zero if there is none.
  std::optional<View> filler;
  View result;
  /// Before and after each axis.
  Sizes margins;

  auto reads() { return std::tie(x, filler); }
  auto writes() { return std::tie(result); }
};

/// result[o, i, s] = table[o, indices[i], s]. An index out of range is an error.
struct Gather {
  static constexpr std::string_view kName = "Gather";
  View table;
  View indices;
  View result;

  auto reads() { return std::tie(indices); }
  auto weights() { return std::tie(table); }
  auto writes() { return std::tie(result); }
};

/// result[i] = start + i * delta, in integers.
struct Iota {
  static constexpr std::string_view kName = "Iota";
  View result;
  int64_t start;
  int64_t delta;

  static auto reads() { return std::tie(); }
  auto writes() { return std::tie(result); }
};

/// result[o, indices[o, i], i] = value, where the index is in range. The other elements stay as they are.
struct ScatterScalar {
  static constexpr std::string_view kName = "ScatterScalar";
  View indices;
  View value;
  View result;

  auto reads() { return std::tie(indices, value); }
  auto writes() { return std::tie(result); }
};

/// Reverses the first lengths[row] steps of each row. A length that is not within the steps is an error.
struct ReverseSteps {
  static constexpr std::string_view kName = "ReverseSteps";
  View x;
  View lengths;
  View result;
  int64_t row_axis;
  int64_t step_axis;

  auto reads() { return std::tie(x, lengths); }
  auto writes() { return std::tie(result); }
};

// Arithmetic.

/// The inputs broadcast against each other.
struct Map {
  static constexpr std::string_view kName = "Map";
  Views inputs;
  View result;
  Formula formula;

  auto reads() { return std::tie(inputs); }
  auto writes() { return std::tie(result); }
};

/// Floats to bytes, or bytes to floats. Without a range slot, a NaN is an error.
struct Requantize {
  static constexpr std::string_view kName = "Requantize";
  View x;
  View result;
  Quantization quantization;
  RangeSlot range_slot;

  auto reads() { return std::tie(x); }
  auto writes() { return std::tie(result); }
};

/// From [outer, length, inner] to [outer, inner]. Of bools, Max is "any" and Min is "all".
struct Reduce {
  static constexpr std::string_view kName = "Reduce";
  View x;
  View result;
  Operation operation;

  auto reads() { return std::tie(x); }
  auto writes() { return std::tie(result); }
};

/// The same, to the position of the first extreme. As in TensorFlow, a NaN never wins, nor an infinity at the other
/// end.
struct FindExtreme {
  static constexpr std::string_view kName = "FindExtreme";
  View x;
  View result;
  bool finds_largest;

  auto reads() { return std::tie(x); }
  auto writes() { return std::tie(result); }
};

/// The k highest of each row of x, where the results are [rows, k], and no size is 0. Ties, NaNs and the order of an
/// unsorted answer are TensorFlow's.
struct SelectTop {
  static constexpr std::string_view kName = "SelectTop";
  View x;
  View values;
  View columns;
  bool is_sorted;

  auto reads() { return std::tie(x); }
  auto writes() { return std::tie(values, columns); }
};

/// Running sums along the middle axis of [outer, length, inner].
struct Scan {
  static constexpr std::string_view kName = "Scan";
  View x;
  View result;
  bool is_exclusive;
  bool is_reversed;

  auto reads() { return std::tie(x); }
  auto writes() { return std::tie(result); }
};

/// Row i of the data is combined into row ids[i] of the result, in the order of i. The data is the matrix x, or its
/// rows at `rows`, times `scales`. A negative id drops its row. An id past the result is an error, as is a row outside
/// x.
struct ReduceSegments {
  static constexpr std::string_view kName = "ReduceSegments";
  View x;
  View ids;
  View result;
  /// Sum, Max, Min or Prod. A segment with no rows is 0, the lowest number, the highest, or 1.
  Operation operation = Operation::Sum;
  /// Both are as long as `ids`, and may have a stride of 0.
  std::optional<View> rows;
  std::optional<View> scales;

  auto reads() { return std::tie(x, ids, rows, scales); }
  auto writes() { return std::tie(result); }
};

/// Row indices[i] of the table is combined into row ids[i] of the result. Ids that are out of order, and ids or indices
/// out of range, are errors.
struct CombineBags {
  static constexpr std::string_view kName = "CombineBags";
  View table;
  View indices;
  View ids;
  View result;
  Combiner combiner;

  auto reads() { return std::tie(table, indices, ids); }
  auto writes() { return std::tie(result); }
};

// Products and images.

/// result = activation(product(x, kernel) + bias + residual). The bias runs along the result's last axis.
struct Layer {
  View x;
  /// A whole constant.
  View kernel;
  std::optional<View> bias;
  std::optional<View> residual;
  View result;
  Activation activation;
  Arithmetic arithmetic;
  RangeSlot range_slot;

  /// Null unless the layer multiplies integers.
  const IntegerArithmetic* integers() const { return std::get_if<IntegerArithmetic>(&arithmetic); }

  auto reads() { return std::tie(x, bias, residual); }
  auto weights() { return std::tie(kernel); }
  auto writes() { return std::tie(result); }
};

/// x is [rows, depth]. The kernel is [depth, columns], and may be strided.
struct Product : Layer {
  static constexpr std::string_view kName = "Product";
};

/// Images have their channels last. The kernel is [taps along each axis..., input channels of a group, output
/// channels].
struct Convolve : Layer {
  static constexpr std::string_view kName = "Convolve";
  WindowAxes axes;
};

/// The kernel is [taps down, taps across, output channels, input channels].
struct ConvolveTransposed : Layer {
  static constexpr std::string_view kName = "ConvolveTransposed";
  /// Of the convolution that would take the result back to x.
  WindowAxes forward;
};

/// [batches..., rows, depth] times [batches..., depth, columns]. All three may be strided, but the last axes of `left`
/// and of the result have a stride of 1.
struct BatchProduct {
  static constexpr std::string_view kName = "BatchProduct";
  View left;
  View right;
  View result;

  auto reads() { return std::tie(left, right); }
  auto writes() { return std::tie(result); }
};

/// result = softmax(query * key' * scale + mask) * value. All may be strided, and all but the mask have a last stride
/// of 1. No size is 0.
struct Attend {
  static constexpr std::string_view kName = "Attend";
  /// [batches..., rows, depth]
  View query;
  /// [batches..., length, depth]
  View key;
  /// [batches..., length, width]
  View value;
  /// [batches..., rows, length]
  std::optional<View> mask;
  /// [batches..., rows, width]
  View result;
  float scale;

  auto reads() { return std::tie(query, key, value, mask); }
  auto writes() { return std::tie(result); }
};

/// Padding counts neither for a Max nor for a Mean.
struct Pool {
  static constexpr std::string_view kName = "Pool";
  View x;
  View result;
  Operation operation;
  WindowAxes axes;

  auto reads() { return std::tie(x); }
  auto writes() { return std::tie(result); }
};

struct Resize {
  static constexpr std::string_view kName = "Resize";
  View x;
  View result;
  bool picks_nearest;
  bool aligns_corners;
  bool has_half_pixel_centres;

  auto reads() { return std::tie(x); }
  auto writes() { return std::tie(result); }
};

// Recurrent layers.

/// tfgraft/ops/recurrence.h gives the sizes. With a table, x holds ids of its rows, and one out of range is an error.
struct Recur {
  static constexpr std::string_view kName = "Recur";
  RecurrentCell cell;
  View x;
  std::optional<View> table;
  View input_weights;
  View recurrent_weights;
  View bias;
  View first_h;
  std::optional<View> live;
  View all_h;
  View last_h;
  /// Of an LSTM. It holds the first state when the launch starts, and the last when it ends.
  std::optional<View> c;

  auto reads() { return std::tie(x, table, recurrent_weights, bias, first_h, live); }
  auto weights() { return std::tie(input_weights); }
  auto writes() { return std::tie(all_h, last_h, c); }
};

/// TensorFlow's BlockLSTM, which gives every gate of every step. A length that is not within the steps is an error.
struct BlockLstm {
  static constexpr std::string_view kName = "BlockLstm";
  View length;
  View x;
  View first_c;
  View first_h;
  View kernel;
  /// Of the input, forget and output gates. Empty if the gates do not see the cell.
  Views peepholes;
  View bias;
  View forget_bias;
  View cell_limit;
  Views results;
  bool forget_comes_second;

  auto reads() { return std::tie(length, x, first_c, first_h, peepholes, bias, forget_bias, cell_limit); }
  auto weights() { return std::tie(kernel); }
  auto writes() { return std::tie(results); }
};

using Kind = std::variant<Copy, Pad, Gather, Iota, ScatterScalar, ReverseSteps, Map, Requantize, Reduce, FindExtreme,
                          SelectTop, Scan, ReduceSegments, CombineBags, Product, Convolve, ConvolveTransposed,
                          BatchProduct, Attend, Pool, Resize, Recur, BlockLstm>;

}  // namespace launch

struct Launch {
  launch::Kind kind;
  /// The place of its step among the plan's costs. Nothing for the copy of an output.
  std::optional<size_t> step;
};

/// One of the views of a launch.
struct LaunchOperand {
  enum class Access : uint8_t { Read, Weights, Write };
  View* view;
  Access access;
};

/// The views belong to the launch, and must not be changed if that is const.
std::vector<LaunchOperand> operands_of(const Launch& launch);

}  // namespace tfgraft::native
