// The native engine's inner loops. They know nothing of graphs or threads, and touch no byte outside their operands.
// The sources in isa/ are compiled once for each instruction set, and each build fills one table.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "program/operation.h"
#include "program/window_axis.h"

namespace tfgraft::native {

/// The floats in the widest vector of any instruction set.
constexpr int64_t kMostLanes = 16;

/// Consecutive numbers in each row of a product's left operand. A convolution has one for each row of its window.
struct Segment {
  int64_t offset;
  int64_t length;
};

/// out = clamp(left * right + bias + residual), for one panel of the right operand.
struct PanelProduct {
  const float* left;
  /// Where each row of `left` starts.
  const int64_t* row_offsets;
  int64_t rows;
  const Segment* segments;
  int64_t segment_count;
  /// As `pack` writes it, with a row for each number of the segments.
  const float* right;
  /// At most `Kernels::panel_columns`.
  int64_t columns;

  float* out;
  /// Of the residual too.
  int64_t out_stride;
  /// Adds to what `out` holds.
  bool accumulates = false;
  /// Either may be null.
  const float* bias = nullptr;
  const float* residual = nullptr;
  Clamp clamp;

  /// Weights that are needed next, and are fetched into the cache meanwhile.
  const float* upcoming = nullptr;
  int64_t upcoming_count = 0;

  /// For a product in int16: what the sums are multiplied by. The columns' padding has scales too.
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
};

/// Rows of a product's left operand, on their way to int16. Their segments have at most kInt16Depth numbers in all.
struct RowRounding {
  const float* left;
  const int64_t* row_offsets;
  int64_t rows;
  const Segment* segments;
  int64_t segment_count;
  /// One for each of those numbers, which is multiplied by it.
  const float* factors;
  /// The segments are joined, and zeros fill the last vector, for which each row needs kMostLanes of room.
  uint16_t* out;
  int64_t out_stride;
  /// One for each row. It is NaN if the row has a number that is not finite, or its squares vanish or overflow.
  float* scales;
};

/// Between rows of so many pairs, in floats. It leaves room for a last vector, and is an odd number of cache lines, so
/// that the rows of a tile fall in different sets of the cache.
constexpr int64_t stride_of_pairs(int64_t pairs) {
  return ((pairs + (3 * kMostLanes / 2) - 1) / kMostLanes | 1) * kMostLanes;
}

constexpr int kNibblesOfWord = 8;

/// A panel in 8 or 16 bits is laid out as `pack` would. One in int4 is whole groups, and meets one segment. A group is
/// a byte of scale for each column, and then for every eight positions a word for each column.
struct NarrowPanel {
  Encoding encoding;
  const char* elements;
  /// One for each column, padding included.
  const float* scales;
};

/// With more rows than this, it is faster to widen a panel first.
constexpr int64_t kMostNarrowRows = 4;

struct MatrixView {
  const float* data;
  int64_t row_stride;
  int64_t column_stride;
};

/// From `begin` up to, but without, `end`.
struct Range {
  int64_t begin;
  int64_t end;
};

/// Some output rows and channels of a depthwise convolution of one image, with channels last. Only the rows that they
/// need are read.
struct DepthwiseBand {
  const float* image;
  /// [window height, window width, channels], all finite.
  const float* weights;
  /// May be null.
  const float* bias;
  Clamp clamp;
  float* out;

  WindowAxis down;
  WindowAxis across;
  int64_t all_channels;
  Range rows;
  Range channels;
};

/// Where a tile lies along one axis of an image, of which it may cover only a part.
struct TileAxis {
  int64_t first;
  int64_t dilation;
  int64_t size;
  /// Between the image's pixels.
  int64_t stride;
};

/// Some output pixels of a convolution, or the input pixels that they read.
struct WinogradTile {
  /// Among those of winograd_matrices.h. One that is not square runs along `across`.
  int form;
  TileAxis down;
  TileAxis across;
  int64_t channels;
  /// Between the points of the transformed tile, each of which has a number for every channel.
  int64_t point_stride;
  /// How many of the tile's outputs lie in the image, along each axis.
  int outputs_down;
  int outputs_across;
};

struct WinogradResult {
  float* image;
  /// Either may be null.
  const float* bias;
  const float* residual;
  Clamp clamp;
};

/// What a time step works out. A GRU that resets its state before it multiplies takes the last two, in turn.
enum class Cell : uint8_t { Lstm, GruResetAfter, GruGates, GruCandidate };

/// A range of a recurrent layer's units at one time step. All states are [rows, units].
struct CellStep {
  Cell cell;
  int64_t rows;
  int64_t units;
  /// A multiple of `Kernels::lanes`.
  int64_t first_unit;
  int64_t end_unit;

  /// Those of the cell's gates, as [blocks of `lanes` units, units of the state, gates, lanes].
  const float* weights;
  /// What the input adds to each gate, as [rows, all gates of the layer, units].
  const float* from_x;
  /// For GruResetAfter.
  const float* candidate_bias;
  /// A row whose flag is 0 keeps its state. May be null.
  const uint8_t* live;

  const float* h;
  float* next_h;
  /// Of an LSTM, which is updated in place.
  float* c;
  /// What GruGates hands to GruCandidate: the update gate, and h times the reset gate.
  float* update;
  float* reset_h;
};

/// scores = softmax(scores * scale + mask), along dense rows. A weight's error is absolute, and within 3e-7.
struct AttentionScores {
  float* scores;
  int64_t rows;
  int64_t columns;
  float scale;
  /// May be null.
  const float* mask;
  int64_t mask_stride;
};

struct Operand {
  const void* data;
  /// 0 for a scalar, which must then be stored kMostLanes times; else 1.
  int64_t step = 1;
};

/// `out` may be an operand of the same type.
using ElementwiseLoop = void (*)(const Operand* operands, void* out, int64_t count);
using RowLoop = void (*)(const float* in, float* out, int64_t rows, int64_t columns);
/// out[c] combines in[i * stride + c] over all rows i.
using ColumnLoop = void (*)(const float* in, int64_t stride, int64_t rows, float* out, int64_t columns);
/// out[c] combines in[offsets[i] + c] over all i.
using PoolLoop = void (*)(const float* in, const int64_t* offsets, int64_t count, float* out, int64_t columns);

using DoubleLoop = void (*)(const double* in, double* out, int64_t count);

/// In segments.h.
struct SegmentReduction;
// These are in integers.h.
struct Extremes;
struct IntegerProduct;
struct IntegerResult;
struct RowScale;

struct Kernels {
  const char* isa;
  int64_t lanes;
  /// The most that a panel may have, and the number that is fastest.
  int64_t panel_columns;
  int64_t best_panel_columns;

  /// Copies a matrix of at most `panel_columns`, with each row filled up with zeros to a multiple of `lanes`.
  void (*pack)(MatrixView matrix, int64_t rows, int64_t columns, float* out);
  void (*multiply)(const PanelProduct& product);
  /// For at most kMostNarrowRows. The panel takes the place of the product's `right`.
  void (*multiply_narrow)(const PanelProduct& product, const NarrowPanel& panel);
  void (*widen)(const NarrowPanel& panel, int64_t rows, int64_t padded_columns, float* out);
  /// As many multiply-adds as the core can do, on numbers that mean nothing. Returns how many it did.
  int64_t (*multiply_in_registers)(int64_t rounds);
  void (*depthwise)(const DepthwiseBand& band);
  PoolLoop max_pool;
  PoolLoop average_pool;
  void (*max_pool_bytes)(const uint8_t* in, const int64_t* offsets, int64_t count, uint8_t* out, int64_t columns);
  /// Returns false if the transforms would spoil an output of the tile: it holds a number that is not finite, or an
  /// output's window is far smaller than the rest of it.
  bool (*winograd_input)(const WinogradTile& tile, const float* image, float* transformed);
  void (*winograd_output)(const WinogradTile& tile, const float* transformed, const WinogradResult& result);
  void (*activate)(const GatedActivation& activation, float* values, int64_t rows, int64_t columns, int64_t stride);
  void (*weigh_scores)(const AttentionScores& job);
  /// Fills each row with its one number, bit for bit.
  RowLoop repeat_along_rows;
  void (*step_cell)(const CellStep& step);
  /// out[r] is the sum of matrix[r * stride + i] * vector[i].
  void (*dot_rows)(const float* matrix, int64_t stride, int64_t rows, const float* vector, int64_t depth, float* out);
  /// Returns the place of the first id or row that is out of range, and else the count.
  int64_t (*reduce_segments)(const SegmentReduction& job);
  /// Lists the positions of the scores that are at least the bar, or NaN, and returns their number.
  int64_t (*find_not_below)(const float* scores, int64_t count, float bar, int32_t* positions);
  /// Each score's place from the highest down, where of equal ones the earlier comes first. None may be NaN.
  void (*rank_scores)(const float* scores, int64_t count, int32_t* ranks);

  void (*round_to_int16)(const RowRounding& rounding);
  /// As `multiply`, but the four bytes of each number of the operands are two int16 neighbours along the depth.
  void (*multiply_int16)(const PanelProduct& product);
  /// For a left operand in floats, and such a panel. It makes only the rows whose scale is NaN. `factors` multiply the
  /// positions of the depth.
  void (*multiply_unrounded)(const PanelProduct& product, const float* factors);

  // Both are null on a CPU without bfloat16 dot products.

  /// Joins a row's segments, and rounds their numbers to bfloat16.
  void (*round_row)(const float* row, const Segment* segments, int64_t segment_count, uint16_t* out) = nullptr;
  /// As `multiply_int16`, for pairs of bfloat16.
  void (*multiply_pairs)(const PanelProduct& product) = nullptr;

  // These give the same bits on every instruction set.

  void (*multiply_integers)(const IntegerProduct& product);
  /// Whether that is faster where the weights allow longer sums in 16 bits.
  bool gains_from_long_sums;
  /// For [rows, columns] of sums that are whole numbers.
  void (*finish_sums)(const float* sums, int64_t rows, int64_t columns, const IntegerResult& result);
  /// To the nearest byte. Returns false if it read a NaN.
  bool (*quantize)(const float* in, uint8_t* out, int64_t count, Quantization quantization, Extremes& seen);
  /// Over the row's own range, after multiplying by the factors, which may be null.
  RowScale (*quantize_row)(const float* in, const float* factors, uint8_t* out, int64_t count);
  void (*dequantize)(const uint8_t* in, float* out, int64_t count, Quantization quantization);

  // Each gives null for what it has no loop for.

  /// `operand` is the type of the last operand.
  ElementwiseLoop (*elementwise)(Operation operation, Type operand, Type result);
  RowLoop (*along_rows)(Operation operation);
  ColumnLoop (*along_columns)(Operation operation);
  DoubleLoop (*of_doubles)(Operation operation);
};

/// Those that this CPU can run, the fastest first.
std::span<const Kernels* const> available_kernels();
/// The fastest, or the fastest that TFGRAFT_ISA allows. Throws std::invalid_argument if that names no instruction set.
const Kernels& best_kernels();

}  // namespace tfgraft::native
