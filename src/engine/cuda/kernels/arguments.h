// What the host hands to each kernel; product_arguments.h has the rest. NVRTC reads this file too, so it is C++17 and
// includes no header.
//
// Sizes are arguments, so one compiled kernel serves every shape. Sizes and offsets count elements, in 32 bits.
#pragma once

namespace tfgraft::native::cuda {

constexpr int kWarpLanes = 32;
/// Of most kernels.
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

enum class FaultKind : unsigned char {
  None,
  /// TensorFlow would refuse it.
  BadValue,
  /// A finite number has become infinite in float16.
  Overflow,
};

/// Where a kernel reports that the CPU must run the request. The word is in pinned host memory.
struct Fault {
  FaultKind* word;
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

/// Of a copy or a gather. Their loads are in flight together.
constexpr int kWordsOfThread = 4;

struct CopyPart {
  /// The blocks before this one work on this part or an earlier one.
  int end_block;
  /// Null to write zeros.
  const void* from;
  void* to;
  int word_bytes;
  int count;
  Axes axes;
  Strides from_strides;
  Strides to_strides;
};

constexpr int kMostCopyParts = 4;

/// No part may write what another reads or writes.
struct CopyArguments {
  CopyPart parts[kMostCopyParts];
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
/// A run is a vector of neighbours along the last axis, or one element. A thread makes so many in a formula that
/// reduces no rows.
constexpr int kFormulaRunsOfThread = 2;
/// In one that does, it keeps up to so many runs of each input in registers.
constexpr int kMostHeldRuns = 4;

struct FormulaInput {
  const void* data;
  Strides strides;
  /// 0 if the input has one number for each row.
  int column_stride;
};

/// A formula that reduces no rows takes each run as a row.
struct FormulaArguments {
  void* result;
  Fault fault;
  int rows;
  Axes row_axes;
  int columns;
  int result_columns;
  /// A team's members are neighbours.
  int team_size;
  /// The length of the row that each reduction reads. It is whole runs.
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
  const void* residual;
  void* result;
  Fault fault;
  float low;
  float high;
};

constexpr int kPatchThreads = 128;

/// For depthwise convolutions and pooling, where a thread makes four channels of a pixel, or of a patch of pixels.
struct ChannelwiseArguments {
  const void* x;
  /// [taps, channels]. Null for pooling.
  const float* weights;
  LayerEnd end;
  Window window;
  int count;
  int channels;
  Divisor vectors_of_pixel;
  /// How many channels of the result each channel of x makes.
  Divisor multiplier;
  Divisor patches_down;
  Divisor patches_across;
  /// What a patch reads outside the image.
  float padding;
};

struct ResizeSide {
  int input;
  Divisor output;
  float scale;
};

struct ResizeArguments {
  const void* x;
  void* result;
  Fault fault;
  int count;
  int channels;
  Divisor vectors_of_pixel;
  ResizeSide down;
  ResizeSide across;
  bool picks_nearest;
  bool aligns_corners;
  bool has_half_pixel_centres;
};

// Recurrent layers.

/// What every cell needs. A round is one phase of one time step.
struct RecurrentRounds {
  /// [steps, rows, gates, units]: the products of the input, with the bias.
  const float* from_x;
  /// [units of the state, units, 4 gates]
  const float* weights;
  const float* first_h;
  /// [steps, rows]. Null if all are live.
  const unsigned char* live;
  /// [steps, rows, units]
  float* all_h;
  int rows;
  int units;
  /// Of a row of the state in shared memory, which ends in zeros.
  int state_pitch;
  int first_round;
  int end_round;
  Divisor blocks_of_row;
};

struct RecurArguments {
  RecurrentRounds rounds;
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
