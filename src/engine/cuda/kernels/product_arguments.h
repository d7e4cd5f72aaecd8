// What the host hands to the kernels that multiply matrices. Like arguments.h, this is read by NVRTC too.
#pragma once

#include "arguments.h"

namespace tfgraft::native::cuda {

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

// Layers with packed weights.

/// A tile of an operand is so deep, whatever its type.
constexpr int kLineBytes = 128;
constexpr int kVectorsOfLine = kLineBytes / kVectorBytes;
/// Tiled weights have a multiple of so many columns.
constexpr int kColumnGroup = 32;

/// Vector v of line i lies at this place in its line, so that one vector of eight lines meets no bank twice.
constexpr int swizzled(int line, int vector) { return vector ^ (line % kVectorsOfLine); }

/// Tensor cores give a lane columns 2q and 2q + 1 of every eight. Tiled weights have their columns in such an order
/// that those are `run` neighbours in the result, which the lane stores as one vector. With a run of 4:
///
///   column   0 1 2 3   4 5 6  7    8 9 10 11  12 13 14 15
///   line     0 1 8 9   2 3 10 11   4 5 12 13   6  7 14 15
constexpr int line_of_column(int column, int run) {
  const int in_run = column % run;
  return (column / (4 * run) * 4 * run) + (in_run / 2 * kFragmentColumns) + (column / run % 4 * 2) + (in_run % 2);
}

/// A warp group is four warps that multiply together, this many rows at a time.
constexpr int kGroupThreads = 4 * kWarpLanes;
constexpr int kGroupRows = 4 * kFragmentRows;
constexpr int kMostStages = 8;
constexpr int kMostTeams = 2;
/// For those of LayerBarriers in layer_ring.cuh.
constexpr int kLayerBarrierBytes = 8 * ((2 * kMostStages) + kMostTeams + 1);

/// The results that a block of the layer kernel makes at a time.
struct LayerTile {
  int rows;
  int columns;
  /// The warp groups that share the rows, and so make a team.
  int groups;
  /// The teams that take turns, each with a tile of its own.
  int teams;

  /// One more warp group loads.
  constexpr int threads() const { return (1 + (groups * teams)) * kGroupThreads; }
  /// Weights have two parts in float32, and otherwise one.
  constexpr int stage_bytes(int parts) const { return (rows + (parts * columns)) * kLineBytes; }
  constexpr int sum_bytes() const { return rows * columns * 4; }
  constexpr bool can_split() const { return teams == 1 && rows == groups * kGroupRows; }
};

/// The operand is [images, height, width, channels], with whole vectors of channels. The results are dense.
struct LayerArguments {
  const void* left;
  /// Their weights are [tiles of the depth, parts, padded columns, a swizzled line].
  Sibling siblings[kMostSiblings];
  Window window;
  int rows;
  int columns;
  int padded_columns;
  int depth;
  int depth_tiles;
  Divisor channels;
  /// Tiles count the columns of a sibling, then the siblings, and then the rows.
  int tiles;
  Divisor column_tiles;
  Divisor sibling_count;
  /// The blocks of a cluster, which share the depth of one tile. A power of two.
  int splits;
  int clusters;
  Divisor stages;
};

/// From [lines, side.input, channels] to [lines, side.output, pitch]: the channels of each of the side's taps, and then
/// zeros.
struct UnfoldArguments {
  const void* x;
  void* result;
  Fault fault;
  int count;
  WindowSide side;
  Divisor channels;
  Divisor vectors_of_pixel;
};

/// The vectors of weights that a thread of FewRowsKernel loads at a time.
constexpr int kFewRowsVectors = 8;

/// Teams count the rows, then the columns, and then the siblings.
struct FewRowsArguments {
  const void* left;
  Sibling siblings[kMostSiblings];
  int count;
  Divisor rows;
  Divisor columns;
  int depth;
  Team team;
  /// Whether the weights are those of LayerArguments.
  bool is_tiled;
  /// In vectors: between the weights of neighbouring columns, and between the lines of a column.
  int column_stride;
  int line_stride;
};

// Attention.

constexpr int kAttentionWarps = 4;
/// The keys that a warp takes at a time.
constexpr int kAttentionKeys = 32;
/// The deepest queries that a warp holds in registers, and the most columns of the result that it makes.
constexpr int kLargestHead = 128;

/// How keys and values lie in shared memory. The pitches put the lines that a warp reads at once in different banks.
struct AttentionTile {
  /// Both are multiples of kFragmentDepth. With a depth of 0, keys stay where they are.
  int depth;
  int width;
  int element_bytes;

  constexpr int key_pitch() const {
    return depth > 0 && depth % (2 * kFragmentDepth) == 0 ? depth + kFragmentDepth : depth;
  }
  constexpr int value_pitch() const { return width + (kVectorBytes / element_bytes); }
  constexpr int bytes_of_key() const { return (key_pitch() + value_pitch()) * element_bytes; }
  /// What the warps that share their queries hand to the first: each lane's sums, and two more numbers for each row.
  constexpr int joining_bytes() const { return kAttentionWarps * kWarpLanes * ((width / 2) + 4) * 4; }
};

struct Matrices {
  const void* data;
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
  void* result;
  Fault fault;
  Strides result_batch_strides;
  int result_row_stride;
  Axes batch_axes;
  int rows;
  int length;
  int depth;
  int width;
  float scale;
  /// Whether the warps of a block share their queries and divide the keys, and not the other way round.
  bool divides_keys;
  /// The keys that are in shared memory at once. A multiple of kAttentionKeys.
  int staged_keys;
  Divisor row_tiles;
  Divisor column_tiles;
};

}  // namespace tfgraft::native::cuda
