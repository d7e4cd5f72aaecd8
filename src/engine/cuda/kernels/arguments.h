// What the host hands to each kernel. NVRTC reads this file too, so it is C++17 and includes no header.
//
// Sizes are arguments, so one compiled kernel serves every shape. Sizes and offsets count elements, in 32 bits.
#pragma once

namespace tfgraft::native::cuda {

constexpr int kWarpLanes = 32;
/// Of every kernel but the product and attention.
constexpr int kBlockThreads = 256;
/// The widest load. Every buffer starts at a multiple of this.
constexpr int kVectorBytes = 16;
constexpr int kVectorFloats = 4;

/// A positive number, with what it takes to divide by it with a multiplication and a shift.
struct Divisor {
  int value;
  unsigned multiplier;
  unsigned shift;
};

constexpr int kMostAxes = 6;

/// The sizes of a tensor, from its last axis to its first.
struct Axes {
  int rank;
  Divisor sizes[kMostAxes];
};

/// In the order of `Axes`, and 0 past the rank.
struct Strides {
  int along[kMostAxes];
};

struct Indices {
  const void* data;
  bool is_int64;
};

/// Where a kernel reports a value that TensorFlow would refuse. The word is in pinned host memory, and starts as 0.
struct Fault {
  int* word;
};

/// The threads of a block that work on one result together. Both numbers are powers of two. With a size of 2 and a
/// spacing of 4, the teams are threads {0, 4}, {1, 5}, {2, 6}, {3, 7}, {8, 12} and so on.
struct Team {
  int size;
  int spacing;
};
/// The shared memory through which a team that spans several warps combines its values.
constexpr int kTeamSharedBytes = kBlockThreads * kVectorBytes;

// Movement. These kernels move words of `word_bytes`, each of which may hold several elements.

struct CopyArguments {
  /// Null to write zeros.
  const void* from;
  void* to;
  int word_bytes;
  int count;
  Axes axes;
  Strides from_strides;
  Strides to_strides;
};

struct GatherArguments {
  const void* table;
  Indices indices;
  void* result;
  Fault fault;
  long long table_length;
  int word_bytes;
  int count;
  Divisor slice_words;
  Divisor index_count;
};

struct IotaArguments {
  void* result;
  bool is_int64;
  int count;
  long long start;
  long long delta;
};

struct ScatterArguments {
  Indices indices;
  const void* value;
  void* result;
  int word_bytes;
  int count;
  int depth;
  Divisor inner;
};

struct ReverseStepsArguments {
  const void* x;
  Indices lengths;
  void* result;
  Fault fault;
  int word_bytes;
  int count;
  int length_count;
  int most_length;
  Divisor row_stride;
  Divisor rows;
  Divisor step_stride;
  Divisor steps;
};

// Formulas.

constexpr int kMostFormulaInputs = 32;
constexpr int kMostFormulaReductions = 16;
/// In a formula that reduces no rows.
constexpr int kFormulaElementsOfThread = 4;

struct FormulaInput {
  const void* data;
  Strides strides;
  /// 0 if the input has one number for each row.
  int column_stride;
};

/// A formula that reduces no rows takes each element as a row.
struct FormulaArguments {
  void* result;
  int rows;
  Axes row_axes;
  int result_columns;
  Team team;
  /// The length of the row that each reduction reads.
  int reduced_columns[kMostFormulaReductions];
  FormulaInput inputs[kMostFormulaInputs];
};

// Reductions along the middle axis of [outer, length, inner].

/// The result is [outer, bands, inner], where each band covers `band_length` of the length.
struct ReduceArguments {
  const void* x;
  void* result;
  int count;
  int length;
  int band_length;
  Divisor bands;
  Divisor inner;
  Team team;
  /// What a mean divides by.
  int terms;
  /// For the position of an extreme.
  bool is_int64;
};

struct ScanArguments {
  const void* x;
  void* result;
  int columns;
  int length;
  Divisor inner;
  bool is_exclusive;
  bool is_reversed;
};

struct SegmentsArguments {
  const float* x;
  Indices ids;
  /// Its data is null if entry i is row i of x.
  Indices rows;
  /// May be null.
  const float* scales;
  float* result;
  Fault fault;
  int rows_stride;
  int scales_stride;
  int rows_of_x;
  int entries;
  int segments;
  int columns;
  Divisor column_tiles;
};

struct BagsArguments {
  const float* table;
  Indices indices;
  Indices ids;
  float* result;
  Fault fault;
  long long table_rows;
  int entries;
  int segments;
  int count;
  Divisor columns;
  bool divides_by_size;
  bool divides_by_root_of_size;
};

// Windows.

constexpr int kWindowSides = 3;

/// Tap t of output o reads input `o * stride + t * dilation - before`.
struct WindowSide {
  int input;
  Divisor output;
  Divisor taps;
  int stride;
  int dilation;
  int before;
  /// Between neighbouring pixels along this side.
  int input_stride;
  int result_stride;
};

/// Images with fewer axes have first sides of size 1. The rows of a matrix are images of one pixel.
struct Window {
  WindowSide sides[kWindowSides];
  /// Between images.
  int input_stride;
  int result_stride;
};

/// result = clamp(activation(sum + bias + residual)). The bias and the residual may be null.
struct LayerEnd {
  const float* bias;
  const float* residual;
  float* result;
  float low;
  float high;
};

/// For depthwise convolutions and pooling, where a thread makes four channels of one pixel.
struct ChannelwiseArguments {
  const float* x;
  /// [taps, channels]. Null for pooling.
  const float* weights;
  LayerEnd end;
  Window window;
  int count;
  int channels;
  Divisor vectors_of_pixel;
  /// How many channels of the result each channel of x makes.
  Divisor multiplier;
};

struct ResizeSide {
  int input;
  Divisor output;
  float scale;
};

struct ResizeArguments {
  const float* x;
  float* result;
  int count;
  Divisor channels;
  ResizeSide down;
  ResizeSide across;
  bool picks_nearest;
  bool aligns_corners;
  bool has_half_pixel_centres;
};

// Products.

/// What one warp multiplies at a time: 16 rows by 8 columns, 16 deep.
constexpr int kFragmentRows = 16;
constexpr int kFragmentColumns = 8;
constexpr int kFragmentDepth = 16;
/// What a block loads at a time.
constexpr int kTileDepth = 2 * kFragmentDepth;

/// The results that one block of the product kernel makes.
struct ProductTile {
  int rows;
  int columns;
  int warps_down;
  int warps_across;
  /// How many tiles of each operand are in shared memory at once.
  int stages;

  constexpr int threads() const { return warps_down * warps_across * kWarpLanes; }
  /// product.cuh explains the layout.
  static constexpr int operand_bytes(int lines) { return (lines + 1) * kTileDepth * 4; }
  constexpr int stage_bytes() const { return operand_bytes(rows) + operand_bytes(columns); }
  constexpr int shared_bytes() const { return (rows * kVectorBytes) + (stages * stage_bytes()); }
};

/// From the largest to the smallest.
constexpr ProductTile kProductTiles[] = {{128, 128, 2, 4, 3}, {64, 64, 2, 2, 3}, {32, 32, 2, 2, 4}};

constexpr int kMostSiblings = 4;

/// What differs between sibling layers, which multiply one left operand in one call.
struct Sibling {
  const void* right;
  LayerEnd end;
};

/// For each batch, result[row, column] is the sum over the depth of left[row, k] * right[k, column]. A row is a pixel
/// of the window's output, and the depth runs over its taps and then over their channels.
struct ProductArguments {
  const float* left;
  /// If there are several, each is a batch. Otherwise all batches share the first.
  Sibling siblings[kMostSiblings];
  bool has_siblings;
  /// [splits, batches, rows, columns]. Null unless several blocks share the depth.
  float* partial_sums;
  Window window;
  int batches;
  Axes batch_axes;
  Strides left_strides;
  Strides right_strides;
  Strides result_strides;
  Divisor rows;
  int columns;
  int depth;
  Divisor channels;
  int right_depth_stride;
  int right_column_stride;
  /// Whether runs along the depth are aligned and whole, so that they can be loaded as vectors.
  bool left_has_vectors;
  bool right_has_vectors;
  Divisor row_tiles;
  Divisor column_tiles;
  Divisor vectors_of_row;
  Divisor splits;
  /// A multiple of kTileDepth.
  int depth_of_split;
};

constexpr int kAttentionThreads = 128;
/// The columns of the result that one warp makes.
constexpr int kAttentionColumns = 64;

struct Matrices {
  const float* data;
  Strides batch_strides;
  int row_stride;
};

struct AttentionArguments {
  Matrices query;
  Matrices key;
  Matrices value;
  /// Its data is null if there is no mask.
  Matrices mask;
  int mask_column_stride;
  float* result;
  Strides result_batch_strides;
  int result_row_stride;
  Axes batch_axes;
  int rows;
  int length;
  int depth;
  int width;
  float scale;
  int warps;
  Divisor row_tiles;
  Divisor column_tiles;
};

// Recurrent layers.

/// What every cell needs. A round is one phase of one time step.
struct RecurrentRounds {
  /// [steps, rows, gates, units]: the products of the input, with the bias.
  const float* from_x;
  /// [units of the state, units, 4 gates]
  const float* weights;
  const float* first_h;
  /// [steps, rows, units]
  float* all_h;
  int rows;
  int units;
  int first_round;
  int end_round;
  Team team;
  Divisor blocks_of_row;
};

struct RecurArguments {
  RecurrentRounds rounds;
  /// [steps, rows]. Null if all are live.
  const unsigned char* live;
  /// Of an LSTM.
  float* c;
  /// Of a GRU that resets after its product.
  const float* candidate_bias;
  /// What the first phase of the other GRU leaves for the second.
  float* update;
  float* reset_h;
};

struct BlockLstmArguments {
  RecurrentRounds rounds;
  Fault fault;
  int steps;
  const long long* length;
  const float* first_c;
  /// Null if the gates do not see the cell.
  const float* input_peephole;
  const float* forget_peephole;
  const float* output_peephole;
  const float* forget_bias;
  const float* cell_limit;
  bool forget_comes_second;
  /// Each is [steps, rows, units].
  float* input_gate;
  float* c;
  float* forget_gate;
  float* output_gate;
  float* candidate;
  float* squashed_c;
};

}  // namespace tfgraft::native::cuda
