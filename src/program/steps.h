// The kinds of step that a native program has. Unless a comment says otherwise, a step has the inputs and the meaning
// of TensorFlow's op of its name. `operands` lists the inputs in the order in which they are stored.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>

#include "program/attributes.h"
#include "program/formula.h"
#include "program/sizes.h"

namespace tfgraft::native {

/// A program's values are numbered: its inputs, and then the outputs of each step in turn.
using ValueId = int;
using ValueIds = std::vector<ValueId>;

/// An input whose elements are needed to plan the step, so the steps that compute it run while the plan is made.
struct SizeOperand {
  ValueId value = 0;
};

/// What a tensor of bytes was calibrated for, in steps of its quantisation from zero. A number beyond either end would
/// be clipped too far, and a tensor that reaches less far from zero than `least_peak` would keep too few digits.
struct TrustedRange {
  int64_t lowest;
  int64_t highest;
  int64_t least_peak;
};

struct FloatArithmetic {};
/// A device that multiplies TF32 rounds the weights and the data to that type.
struct Tf32Arithmetic {};
/// The weights are float16. A device that multiplies float16 rounds the data to that type too.
struct Float16Arithmetic {};
/// The weights are bfloat16. A device that multiplies bfloat16 rounds the data to that type too.
struct BFloat16Arithmetic {};
/// The weights are int16. A device may round each row of the data, or each window, to int16 over a scale of its own.
struct Int16Arithmetic {};
/// The weights are int8.
struct IntegerArithmetic {
  /// The depth is cut into segments of this length (narrow_weights.h).
  int64_t segment_length = 1;
  /// Each of these tensors is bytes if it has a quantisation, and else floats. Data in floats is multiplied by the
  /// weights' depth factors, and then each row or image is quantised over its own range.
  std::optional<Quantization> data;
  std::optional<Quantization> residual;
  std::optional<Quantization> result;
  /// For a result in bytes.
  std::optional<TrustedRange> trusted_range;
};
using Arithmetic = std::variant<FloatArithmetic, Tf32Arithmetic, Float16Arithmetic, BFloat16Arithmetic, Int16Arithmetic,
                                IntegerArithmetic>;

/// What dense layers and convolutions share: activation(product(x, weights) + bias + residual).
struct Layer {
  ValueId x = 0;
  /// A constant.
  ValueId weights = 0;
  std::optional<ValueId> bias;
  /// Has as many elements as the result, in any shape.
  std::optional<ValueId> residual;
  Activation activation;
  Arithmetic arithmetic;

  auto operands() { return std::tie(x, weights, bias, residual); }
};

enum class Padding : uint8_t { Valid, Same, Explicit };

/// How a window slides over an image with channels last. The lists cover every axis, as TensorFlow's attrs do.
struct Sliding {
  Sizes strides;
  /// Empty if all are 1.
  Sizes dilations;
  Padding padding = Padding::Valid;
  /// For explicit padding: before and after each axis.
  Sizes margins;
};

enum class Combiner : uint8_t { Sum, Mean, SqrtN };
/// tfgraft/ops/recurrence.h gives the order of each cell's gates.
enum class RecurrentCell : uint8_t { Lstm, Gru, GruResetAfter };

namespace step {

struct Constant {
  Type type = Type::Float32;
  Sizes sizes;
  /// The number of the cluster's weight that holds the elements. Without one, `bytes` does.
  std::optional<int64_t> weight;
  /// Strings are joined as `stored_form::pack` does.
  std::string bytes;
  /// Empty unless the elements are floats that are stored narrow, as `NarrowFormat::numbers` describes.
  Sizes narrow_format;
  /// Narrow elements are held as floats once the model is loaded.
  bool widens_at_load = false;

  static std::string_view name() { return "Constant"; }
  static auto operands() { return std::tie(); }
};

// Shapes and orders.

struct Shape {
  ValueId x;
  Type type;

  static std::string_view name() { return "Shape"; }
  auto operands() { return std::tie(x); }
};

struct Size {
  ValueId x;
  Type type;

  static std::string_view name() { return "Size"; }
  auto operands() { return std::tie(x); }
};

struct Reshape {
  ValueId x;
  SizeOperand sizes;

  static std::string_view name() { return "Reshape"; }
  auto operands() { return std::tie(x, sizes); }
};

struct ExpandDims {
  ValueId x;
  SizeOperand axis;

  static std::string_view name() { return "ExpandDims"; }
  auto operands() { return std::tie(x, axis); }
};

struct Squeeze {
  ValueId x;
  Sizes axes;

  static std::string_view name() { return "Squeeze"; }
  auto operands() { return std::tie(x); }
};

struct EnsureShape {
  ValueId x;
  /// With -1 for a free size. Nothing if the rank is free too.
  std::optional<Sizes> sizes;

  static std::string_view name() { return "EnsureShape"; }
  auto operands() { return std::tie(x); }
};

struct Transpose {
  ValueId x;
  SizeOperand order;

  static std::string_view name() { return "Transpose"; }
  auto operands() { return std::tie(x, order); }
};

struct Reverse {
  ValueId x;
  SizeOperand axes;

  static std::string_view name() { return "ReverseV2"; }
  auto operands() { return std::tie(x, axes); }
};

struct Tile {
  ValueId x;
  SizeOperand multiples;

  static std::string_view name() { return "Tile"; }
  auto operands() { return std::tie(x, multiples); }
};

struct Broadcast {
  ValueId x;
  SizeOperand sizes;

  static std::string_view name() { return "BroadcastTo"; }
  auto operands() { return std::tie(x, sizes); }
};

struct Fill {
  SizeOperand sizes;
  ValueId value;

  static std::string_view name() { return "Fill"; }
  auto operands() { return std::tie(sizes, value); }
};

struct DepthToSpace {
  ValueId x;
  int64_t block;

  static std::string_view name() { return "DepthToSpace"; }
  auto operands() { return std::tie(x); }
};

struct SpaceToDepth {
  ValueId x;
  int64_t block;

  static std::string_view name() { return "SpaceToDepth"; }
  auto operands() { return std::tie(x); }
};

struct SpaceToBatch {
  ValueId x;
  SizeOperand blocks;
  SizeOperand margins;

  static std::string_view name() { return "SpaceToBatchND"; }
  auto operands() { return std::tie(x, blocks, margins); }
};

struct BatchToSpace {
  ValueId x;
  SizeOperand blocks;
  SizeOperand crops;

  static std::string_view name() { return "BatchToSpaceND"; }
  auto operands() { return std::tie(x, blocks, crops); }
};

// Slices, joins and padding.

struct Slice {
  ValueId x;
  SizeOperand begins;
  SizeOperand sizes;

  static std::string_view name() { return "Slice"; }
  auto operands() { return std::tie(x, begins, sizes); }
};

struct StridedSlice {
  ValueId x;
  SizeOperand begins;
  SizeOperand ends;
  SizeOperand strides;
  int64_t begin_mask;
  int64_t end_mask;
  int64_t ellipsis_mask;
  int64_t new_axis_mask;
  int64_t shrink_axis_mask;

  static std::string_view name() { return "StridedSlice"; }
  auto operands() { return std::tie(x, begins, ends, strides); }
};

struct Split {
  SizeOperand axis;
  ValueId x;

  static std::string_view name() { return "Split"; }
  auto operands() { return std::tie(axis, x); }
};

struct UnevenSplit {
  ValueId x;
  SizeOperand lengths;
  SizeOperand axis;

  static std::string_view name() { return "SplitV"; }
  auto operands() { return std::tie(x, lengths, axis); }
};

struct Unpack {
  ValueId x;
  int64_t axis;

  static std::string_view name() { return "Unpack"; }
  auto operands() { return std::tie(x); }
};

struct Concat {
  ValueIds parts;
  SizeOperand axis;

  static std::string_view name() { return "ConcatV2"; }
  auto operands() { return std::tie(parts, axis); }
};

struct Pack {
  ValueIds parts;
  int64_t axis;

  static std::string_view name() { return "Pack"; }
  auto operands() { return std::tie(parts); }
};

struct Pad {
  ValueId x;
  SizeOperand margins;
  /// Zero if there is none.
  std::optional<ValueId> filler;

  std::string_view name() const { return filler ? "PadV2" : "Pad"; }
  auto operands() { return std::tie(x, margins, filler); }
};

struct MirrorPad {
  enum class Mode : uint8_t { Reflect, Symmetric };
  ValueId x;
  SizeOperand margins;
  Mode mode;

  static std::string_view name() { return "MirrorPad"; }
  auto operands() { return std::tie(x, margins); }
};

// Indices.

struct Gather {
  ValueId table;
  ValueId indices;
  /// The first if there is none.
  std::optional<SizeOperand> axis;

  std::string_view name() const { return axis ? "GatherV2" : "Gather"; }
  auto operands() { return std::tie(table, indices, axis); }
};

struct Range {
  SizeOperand start;
  SizeOperand limit;
  SizeOperand delta;

  static std::string_view name() { return "Range"; }
  auto operands() { return std::tie(start, limit, delta); }
};

struct OneHot {
  ValueId indices;
  SizeOperand depth;
  ValueId on;
  ValueId off;
  int64_t axis;

  static std::string_view name() { return "OneHot"; }
  auto operands() { return std::tie(indices, depth, on, off); }
};

struct ReverseSequence {
  ValueId x;
  ValueId lengths;
  int64_t row_axis;
  int64_t step_axis;

  static std::string_view name() { return "ReverseSequence"; }
  auto operands() { return std::tie(x, lengths); }
};

/// UnsortedSegmentSum and its kin. With `rows` and `scales`, which a graph network's edges give, the data is
/// Gather(x, rows) * scales, and is never made.
struct SegmentReduce {
  ValueId x;
  ValueId ids;
  SizeOperand segment_count;
  /// A vector. Both of these need x to be a matrix.
  std::optional<ValueId> rows;
  /// A matrix of one column.
  std::optional<ValueId> scales;
  /// Sum, Max, Min or Prod.
  Operation operation = Operation::Sum;

  std::string_view name() const;
  auto operands() { return std::tie(x, ids, segment_count, rows, scales); }
};

struct EmbeddingBags {
  ValueId table;
  ValueId indices;
  ValueId ids;
  SizeOperand segment_count;
  Combiner combiner;

  std::string_view name() const;
  auto operands() { return std::tie(table, indices, ids, segment_count); }
};

// Arithmetic.

/// The formula's inputs broadcast as its instructions say.
struct Elementwise {
  ValueIds inputs;
  Formula formula;

  static std::string_view name() { return "Formula"; }
  auto operands() { return std::tie(inputs); }
};

struct Reduce {
  ValueId x;
  SizeOperand axes;
  Operation operation = Operation::Sum;
  /// Of bools, Max is Any and Min is All.
  bool is_logical;
  bool keeps_axes;

  std::string_view name() const;
  auto operands() { return std::tie(x, axes); }
};

struct ArgExtreme {
  ValueId x;
  SizeOperand axis;
  bool finds_largest;
  Type type;

  std::string_view name() const { return finds_largest ? "ArgMax" : "ArgMin"; }
  auto operands() { return std::tie(x, axis); }
};

struct TopK {
  ValueId x;
  SizeOperand k;
  bool is_sorted;
  Type type;

  static std::string_view name() { return "TopKV2"; }
  auto operands() { return std::tie(x, k); }
};

struct Cumsum {
  ValueId x;
  SizeOperand axis;
  bool is_exclusive;
  bool is_reversed;

  static std::string_view name() { return "Cumsum"; }
  auto operands() { return std::tie(x, axis); }
};

/// From float32 to bytes. It saturates, and refuses a NaN. With a trusted range, a request that has a NaN or a number
/// outside that range is answered by the uncalibrated program.
struct Quantize {
  ValueId x;
  Quantization quantization;
  std::optional<TrustedRange> trusted_range;

  static std::string_view name() { return "Quantize"; }
  auto operands() { return std::tie(x); }
};

struct Dequantize {
  ValueId x;
  Quantization quantization;

  static std::string_view name() { return "Dequantize"; }
  auto operands() { return std::tie(x); }
};

// Products and images.

/// Sums over the last `depth_axes` axes of the data and the first of the weights.
struct Dense {
  Layer layer;
  int64_t depth_axes = 1;
  /// The weights are a matrix that is stored transposed.
  bool transposes_weights = false;

  static std::string_view name() { return "Dense"; }
  auto operands() { return layer.operands(); }
};

/// Conv2D or Conv3D with channels last, or DepthwiseConv2dNative.
struct Convolution {
  Layer layer;
  Sliding sliding;
  bool is_depthwise = false;

  static std::string_view name() { return "Convolution"; }
  auto operands() { return layer.operands(); }
};

/// Conv2DBackpropInput.
struct TransposedConvolution {
  Layer layer;
  SizeOperand result_sizes;
  Sliding sliding;

  static std::string_view name() { return "TransposedConvolution"; }
  auto operands() { return std::tuple_cat(layer.operands(), std::tie(result_sizes)); }
};

/// Transpose(BatchMatMul(Transpose(left, left_order), Transpose(right, right_order)), result_order)
struct BatchProduct {
  ValueId left;
  ValueId right;
  Sizes left_order;
  Sizes right_order;
  Sizes result_order;
  bool broadcasts_batches;

  static std::string_view name() { return "BatchProduct"; }
  auto operands() { return std::tie(left, right); }
};

/// Each axis has a label, and each label is in two or three of the tensors.
struct Einsum {
  ValueId left;
  ValueId right;
  std::string left_labels;
  std::string right_labels;
  std::string result_labels;

  static std::string_view name() { return "Einsum"; }
  auto operands() { return std::tie(left, right); }
};

/// Softmax(query * key' * scale + mask) * value. Each order takes its tensor to [batches..., rows, columns], and the
/// batches broadcast. The key is [batches..., length, depth] then.
struct Attention {
  ValueId query;
  ValueId key;
  ValueId value;
  std::optional<ValueId> mask;
  Sizes query_order;
  Sizes key_order;
  Sizes value_order;
  Sizes result_order;
  float scale = 1;

  static std::string_view name() { return "Attention"; }
  auto operands() { return std::tie(query, key, value, mask); }
};

struct Pool {
  ValueId x;
  /// Max or Mean.
  Operation operation = Operation::Mean;
  /// For every axis of the image.
  Sizes window;
  Sliding sliding;

  std::string_view name() const;
  auto operands() { return std::tie(x); }
};

struct Resize {
  ValueId x;
  SizeOperand sides;
  bool picks_nearest;
  bool aligns_corners;
  bool has_half_pixel_centres;

  std::string_view name() const { return picks_nearest ? "ResizeNearestNeighbor" : "ResizeBilinear"; }
  auto operands() { return std::tie(x, sides); }
};

// Recurrent layers.

/// A whole LSTM or GRU layer, as tfgraft/ops/recurrence.h lays it out.
struct Recurrence {
  /// With a table, these are ids of its rows.
  ValueId x;
  ValueId weights;
  ValueId recurrent;
  ValueId bias;
  /// h, and for an LSTM also c.
  ValueIds first_states;
  std::optional<ValueId> live;
  /// A constant.
  std::optional<ValueId> table;
  RecurrentCell cell;

  std::string_view name() const { return live ? "TfGraftMaskedRecurrence" : "TfGraftRecurrence"; }
  auto operands() { return std::tie(x, weights, recurrent, bias, first_states, live, table); }
};

/// The op's forget bias and its limit on the cell are two more inputs.
struct BlockLstm {
  ValueId length;
  ValueId x;
  ValueId first_c;
  ValueId first_h;
  ValueId weights;
  ValueId input_peephole;
  ValueId forget_peephole;
  ValueId output_peephole;
  ValueId bias;
  ValueId forget_bias;
  ValueId cell_limit;
  bool has_peepholes;
  /// Among the gates. Otherwise the candidate does.
  bool forget_comes_second;

  std::string_view name() const { return forget_comes_second ? "BlockLSTMV2" : "BlockLSTM"; }
  auto operands() {
    return std::tie(length, x, first_c, first_h, weights, input_peephole, forget_peephole, output_peephole, bias,
                    forget_bias, cell_limit);
  }
};

// Steps that no plan holds. They cut a program into stages (engine/run/stages.h).

/// An op of engine/host/host_op.h.
struct Host {
  std::string op;
  ValueIds inputs;
  Attributes attributes;

  std::string_view name() const { return op; }
  auto operands() { return std::tie(inputs); }
};

/// Brackets the steps of a loop or of branches, which may read any value from before the bracket. A value from inside
/// leaves only through a mark.
///
///   carried = BeginWhile(first values)   ...   TestWhile(predicate)   ...   results = EndWhile(next values)
///   BeginIf(predicate)   ...   NextBranch(its results)   ...   results = EndBranches(its results)
///
/// BeginCase takes an index, and any number of branches, of which the last serves for an index out of range.
struct Flow {
  enum class Mark : uint8_t { BeginWhile, TestWhile, EndWhile, BeginIf, BeginCase, NextBranch, EndBranches };
  ValueIds inputs;
  Mark mark = Mark::BeginWhile;

  std::string_view name() const;
  auto operands() { return std::tie(inputs); }
};

using Kind = std::variant<Constant, Shape, Size, Reshape, ExpandDims, Squeeze, EnsureShape, Transpose, Reverse, Tile,
                          Broadcast, Fill, DepthToSpace, SpaceToDepth, SpaceToBatch, BatchToSpace, Slice, StridedSlice,
                          Split, UnevenSplit, Unpack, Concat, Pack, Pad, MirrorPad, Gather, Range, OneHot,
                          ReverseSequence, SegmentReduce, EmbeddingBags, Elementwise, Reduce, ArgExtreme, TopK, Cumsum,
                          Quantize, Dequantize, Dense, Convolution, TransposedConvolution, BatchProduct, Einsum,
                          Attention, Pool, Resize, Recurrence, BlockLstm, Host, Flow>;

template <class Typed, class... Listed>
concept OneOf = (std::same_as<Typed, Listed> || ...);

/// The kinds that are nothing but their name and their inputs. Any other kind does not compile until the codec and the
/// compiler have a function for its settings.
template <class Typed>
concept WithoutSettings =
    OneOf<Typed, Reshape, ExpandDims, Transpose, Reverse, Tile, Broadcast, Fill, SpaceToBatch, BatchToSpace, Slice,
          Split, UnevenSplit, Concat, Pad, Gather, Range, EmbeddingBags, Flow>;

/// A step that has this name, with no inputs or settings yet. Null if there is none.
const Kind* named(std::string_view name);

}  // namespace step

struct Step {
  step::Kind kind;
  /// The graph's node after which errors and profiles name the step.
  std::string node;
  int output_count = 1;

  /// As programs store it and profiles show it.
  std::string_view name() const;

  /// Null for a step of another kind.
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
  template <class Kind>
  Kind* as() {
    return std::get_if<Kind>(&kind);
  }
  template <class... Kinds>
  bool is_any_of() const {
    return (std::holds_alternative<Kinds>(kind) || ...);
  }
  /// Null unless the step is a dense layer or a convolution.
  Layer* layer();
  const Layer* layer() const { return const_cast<Step*>(this)->layer(); }

  ValueIds inputs() const;
  /// For each input, whether it is a SizeOperand.
  std::vector<bool> size_operands() const;
  /// An operand that is a list takes all the inputs that the others leave. Throws std::invalid_argument if there are
  /// too few or too many.
  void set_inputs(std::span<const ValueId> values);
};

}  // namespace tfgraft::native
