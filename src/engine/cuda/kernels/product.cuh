// The product kernel for any GPU and any strides: dense layers, convolutions and batches of matrices. On Hopper,
// layer.cuh takes most layers.
//
// A block makes one tile of the result. It walks along the depth 32 positions at a time, and copies the next tiles of
// both operands to shared memory while it multiplies this one. With three stages:
//
//   copy      0 1 2 3 4
//   multiply      0 1 2 3 4
//
// A convolution's rows are gathered by those copies, which write zeros for the padding.
#pragma once

#include "layer_end.cuh"
#include "multiplier.cuh"
#include "window.cuh"

namespace tfgraft::native::cuda {

/// Some lines of an operand in shared memory, which are rows of the left one or columns of the right one.
///
/// The layout is [2 fragments of the depth][line][16 positions]. So the 8 lines that a warp reads at once follow each
/// other, and meet no bank twice. A spare line after each half does the same for the copies of a whole line.
template <class T, int kLines>
struct OperandTile {
  T* data;

  TFGRAFT_INLINE T* at(int line, int k) const {
    return data + (((k / kFragmentDepth * (kLines + 1)) + line) * kFragmentDepth) + (k % kFragmentDepth);
  }
  TFGRAFT_INLINE const Vector<T, 4>& four_at(int line, int k) const {
    return *reinterpret_cast<const Vector<T, 4>*>(at(line, k));
  }
};

TFGRAFT_INLINE const Sibling& sibling_of(const ProductArguments& product, int batch) {
  return product.siblings[product.has_siblings ? batch : 0];
}

/// Finishes up to four neighbouring sums of a row. The batches of a layer are its groups, so a batch's offset in the
/// result is also its first channel.
template <class Activation>
TFGRAFT_INLINE void finish_product(const ProductArguments& product, int batch, int batch_offset, int row, int column,
                                   const Floats& sums) {
  const int channel = batch_offset + column;
  const int offset = output_pixel(product.window, row).result_offset + channel;
  finish_layer<Activation, float>(sibling_of(product, batch).end, offset, channel, product.columns - column, sums);
}

TFGRAFT_INLINE float* partial_sums_at(const ProductArguments& product, int split, int batch, int row, int column) {
  return product.partial_sums +
         ((((((split * product.batches) + batch) * product.rows.value) + row) * product.columns) + column);
}

template <class Multiplier, int kTileNumber, class Activation>
class ProductKernel : public KernelOf<ProductArguments, kProductTiles[kTileNumber].threads()> {
  static constexpr int kRows = kProductTiles[kTileNumber].rows;
  static constexpr int kColumns = kProductTiles[kTileNumber].columns;
  static constexpr int kStages = kProductTiles[kTileNumber].stages;
  static constexpr int kStageBytes = kProductTiles[kTileNumber].stage_bytes();
  static constexpr int kLeftBytes = ProductTile::operand_bytes(kRows);
  static constexpr int kWarpsAcross = kProductTiles[kTileNumber].warps_across;
  static constexpr int kFragmentsDown = kRows / kProductTiles[kTileNumber].warps_down / kFragmentRows;
  static constexpr int kFragmentsAcross = kColumns / kWarpsAcross / kFragmentColumns;
  /// Of the sums in shared memory. The spare floats put neighbouring rows in other banks.
  static constexpr int kSumsPitch = kColumns + 8;
  static_assert(kRows * kSumsPitch * sizeof(float) <= kStages * kStageBytes);

  using Weight = typename Multiplier::Weight;
  using LeftTile = OperandTile<float, kRows>;
  using RightTile = OperandTile<Weight, kColumns>;
  using WarpSums = Floats[kFragmentsDown][kFragmentsAcross];

 public:
  using Arguments = ProductArguments;
  static constexpr int kThreads = kProductTiles[kTileNumber].threads();

  static TFGRAFT_INLINE void run(const Arguments& product) {
    const ProductKernel block(product);
    block.locate_rows();
    sync_block();
    WarpSums sums = {};
    block.multiply(sums);
    sync_block();
    share_sums(sums);
    sync_block();
    block.finish();
  }

 private:
  explicit TFGRAFT_INLINE ProductKernel(const Arguments& product) : product_(product) {
    const auto [strip, column_tile] = divide(block_index(), product.column_tiles);
    const auto [slab, row_tile] = divide(strip, product.row_tiles);
    const auto [batch, split] = divide(slab, product.splits);
    const Coordinates place(product.batch_axes, batch);
    left_ = product.left + place.offset(product.left_strides);
    right_ = static_cast<const Weight*>(sibling_of(product, batch).right) + place.offset(product.right_strides);
    result_offset_ = place.offset(product.result_strides);
    batch_ = batch;
    split_ = split;
    first_row_ = row_tile * kRows;
    first_column_ = column_tile * kColumns;
    first_k_ = split * product.depth_of_split;
    end_k_ = smaller(first_k_ + product.depth_of_split, product.depth);
  }

  // Shared memory holds a corner for each row, and then the stages. In the end, the sums take the stages' place.

  static TFGRAFT_INLINE Corner* corners() { return reinterpret_cast<Corner*>(shared_memory()); }
  static TFGRAFT_INLINE char* stage_memory(int stage) {
    return shared_memory() + (kRows * sizeof(Corner)) + (stage * kStageBytes);
  }
  static TFGRAFT_INLINE LeftTile left_tile(int stage) { return {reinterpret_cast<float*>(stage_memory(stage))}; }
  static TFGRAFT_INLINE RightTile right_tile(int stage) {
    return {reinterpret_cast<Weight*>(stage_memory(stage) + kLeftBytes)};
  }
  static TFGRAFT_INLINE float* shared_sum(int row, int column) {
    return reinterpret_cast<float*>(stage_memory(0)) + (row * kSumsPitch) + column;
  }

  /// Where a fragment of this thread's warp starts in the tile.
  static TFGRAFT_INLINE int fragment_row(int down) {
    return ((thread_index() / kWarpLanes / kWarpsAcross * kFragmentsDown) + down) * kFragmentRows;
  }
  static TFGRAFT_INLINE int fragment_column(int across) {
    return ((thread_index() / kWarpLanes % kWarpsAcross * kFragmentsAcross) + across) * kFragmentColumns;
  }

  TFGRAFT_INLINE void locate_rows() const {
    static_assert(kRows <= kThreads);
    if (thread_index() >= kRows) return;
    // A row past the last is all padding.
    const int row = first_row_ + thread_index();
    corners()[thread_index()] =
        row < product_.rows.value ? output_pixel(product_.window, row).corner : Corner{0, {kFarOutside, 0, 0}};
  }

  /// A thread copies the same run of kRun positions along the depth from several rows, so it finds their tap once.
  template <int kRun>
  TFGRAFT_INLINE void copy_left(int tile_k, LeftTile tile) const {
    constexpr int kRunsOfLine = kTileDepth / kRun;
    const int k = thread_index() % kRunsOfLine * kRun;
    const auto [tap_number, channel] = divide(tile_k + k, product_.channels);
    const Tap tap = tap_of(product_.window, tap_number);
    for (int row = thread_index() / kRunsOfLine; row < kRows; row += kThreads / kRunsOfLine) {
      const Corner corner = corners()[row];
      const bool is_read = tile_k + k < end_k_ && is_inside(product_.window, corner, tap);
      const int offset = is_read ? input_offset(product_.window, corner, tap) + channel : 0;
      copy_async<kRun * sizeof(float)>(tile.at(row, k), left_ + offset, is_read);
    }
  }

  template <int kRun>
  TFGRAFT_INLINE void copy_right(int tile_k, RightTile tile) const {
    constexpr int kRunsOfLine = kTileDepth / kRun;
    const int k = thread_index() % kRunsOfLine * kRun;
    for (int column = thread_index() / kRunsOfLine; column < kColumns; column += kThreads / kRunsOfLine) {
      const bool is_read = tile_k + k < end_k_ && first_column_ + column < product_.columns;
      const int offset = is_read ? right_offset(product_, tile_k + k, first_column_ + column) : 0;
      copy_async<kRun * sizeof(Weight)>(tile.at(column, k), right_ + offset, is_read);
    }
  }

  static TFGRAFT_INLINE int right_offset(const Arguments& product, int k, int column) {
    return (k * product.right_depth_stride) + (column * product.right_column_stride);
  }

  TFGRAFT_INLINE void copy_tiles(int tile_k, int stage) const {
    if (product_.left_has_vectors) {
      copy_left<kVectorFloats>(tile_k, left_tile(stage));
    } else {
      copy_left<1>(tile_k, left_tile(stage));
    }
    // Weights in 16 bits are packed, so they always have vectors.
    if constexpr (sizeof(Weight) == sizeof(float)) {
      if (!product_.right_has_vectors) return copy_right<1>(tile_k, right_tile(stage));
    }
    copy_right<kVectorBytes / sizeof(Weight)>(tile_k, right_tile(stage));
  }

  static TFGRAFT_INLINE void multiply_on_tensor_cores(LeftTile left, RightTile right, WarpSums& sums) {
    for (int k = 4 * lane_quarter(); k < kTileDepth; k += kFragmentDepth) {
      typename Multiplier::Quarter columns[kFragmentsAcross];
      TFGRAFT_UNROLL
      for (int j = 0; j < kFragmentsAcross; ++j)
        columns[j] = Multiplier::prepare(right.four_at(fragment_column(j) + lane_line(), k));
      TFGRAFT_UNROLL
      for (int i = 0; i < kFragmentsDown; ++i) {
        const auto upper = Multiplier::prepare(left.four_at(fragment_row(i) + row_of_sum(0), k));
        const auto lower = Multiplier::prepare(left.four_at(fragment_row(i) + row_of_sum(2), k));
        TFGRAFT_UNROLL
        for (int j = 0; j < kFragmentsAcross; ++j) Multiplier::add_product(sums[i][j], upper, lower, columns[j]);
      }
    }
  }

  /// Each lane reads all that its sums need from shared memory, which is quicker than to ask the other lanes.
  static TFGRAFT_INLINE void multiply_plainly(LeftTile left, RightTile right, WarpSums& sums) {
    for (int k = 0; k < kTileDepth; k += kVectorFloats) {
      TFGRAFT_UNROLL
      for (int i = 0; i < kFragmentsDown; ++i) {
        const Floats upper = left.four_at(fragment_row(i) + row_of_sum(0), k);
        const Floats lower = left.four_at(fragment_row(i) + row_of_sum(2), k);
        TFGRAFT_UNROLL
        for (int j = 0; j < kFragmentsAcross; ++j) {
          const int even = fragment_column(j) + column_of_sum(0);
          Multiplier::add_quarter(sums[i][j], upper, lower, right.four_at(even, k), right.four_at(even + 1, k));
        }
      }
    }
  }

  TFGRAFT_INLINE void multiply(WarpSums& sums) const {
    const int tiles = (end_k_ - first_k_ + kTileDepth - 1) / kTileDepth;
    for (int copied = 0; copied < tiles + kStages - 1; ++copied) {
      const int multiplied = copied - (kStages - 1);
      if (multiplied >= 0) {
        await_copies<kStages - 2>();
        // After this, all threads' copies of this tile have landed, and none still reads the stage that is filled next.
        sync_block();
      }
      if (copied < tiles) copy_tiles(first_k_ + (copied * kTileDepth), copied % kStages);
      commit_copies();
      if (multiplied < 0) continue;
      if constexpr (Multiplier::kUsesTensorCores) {
        multiply_on_tensor_cores(left_tile(multiplied % kStages), right_tile(multiplied % kStages), sums);
      } else {
        multiply_plainly(left_tile(multiplied % kStages), right_tile(multiplied % kStages), sums);
      }
    }
  }

  /// Through shared memory, neighbouring threads come to hold neighbouring vectors of the result.
  static TFGRAFT_INLINE void share_sums(const WarpSums& sums) {
    TFGRAFT_UNROLL
    for (int i = 0; i < kFragmentsDown; ++i) {
      TFGRAFT_UNROLL
      for (int j = 0; j < kFragmentsAcross; ++j) {
        TFGRAFT_UNROLL
        for (int sum = 0; sum < 4; sum += 2) {
          float* const pair = shared_sum(fragment_row(i) + row_of_sum(sum), fragment_column(j) + column_of_sum(sum));
          *reinterpret_cast<Vector<float, 2>*>(pair) = {{sums[i][j].at[sum], sums[i][j].at[sum + 1]}};
        }
      }
    }
  }

  /// One sum in ordinary float32, for a sum that the tensor cores left not finite.
  static TFGRAFT_OUT_OF_LINE float plain_sum(const Arguments& product, int row, int column) {
    const ProductKernel block(product);
    const Corner corner = output_pixel(product.window, row).corner;
    float sum = 0;
    // A NaN stays one, and in the layers after it nearly every sum meets one at once.
    for (int k = block.first_k_; k < block.end_k_ && !op::IsNan(sum); ++k) {
      const auto [tap_number, channel] = divide(k, product.channels);
      const Tap tap = tap_of(product.window, tap_number);
      const bool is_read = is_inside(product.window, corner, tap);
      const float number = is_read ? block.left_[input_offset(product.window, corner, tap) + channel] : 0;
      sum = fmaf(number, widened(block.right_[right_offset(product, k, column)]), sum);
    }
    return sum;
  }

  TFGRAFT_INLINE void finish() const {
    constexpr int kVectorsOfRow = kColumns / kVectorFloats;
    const int column_in_tile = thread_index() % kVectorsOfRow * kVectorFloats;
    const int column = first_column_ + column_in_tile;
    const int count = product_.columns - column;
    if (count <= 0) return;
    const int end_row = smaller(first_row_ + kRows, product_.rows.value);
    for (int row = first_row_ + (thread_index() / kVectorsOfRow); row < end_row; row += kThreads / kVectorsOfRow) {
      Floats sums = *reinterpret_cast<const Floats*>(shared_sum(row - first_row_, column_in_tile));
      if constexpr (Multiplier::kUsesTensorCores) {
        TFGRAFT_UNROLL
        for (int i = 0; i < kVectorFloats; ++i) {
          if (!is_finite(sums.at[i]) && i < count) sums.at[i] = plain_sum(product_, row, column + i);
        }
      }
      if (product_.partial_sums) {
        store_floats(partial_sums_at(product_, split_, batch_, row, column), count, sums);
      } else {
        finish_product<Activation>(product_, batch_, result_offset_, row, column, sums);
      }
    }
  }

  const Arguments& product_;
  /// Of this block's batch.
  const float* left_;
  const Weight* right_;
  int result_offset_;
  int batch_;
  int split_;
  int first_row_;
  int first_column_;
  /// This block's part of the depth.
  int first_k_;
  int end_k_;
};

/// Adds up the sums of the blocks that shared a depth, always in the same order. A thread finishes four columns.
template <class Activation>
struct JoinSplitsKernel : KernelOf<ProductArguments> {
  static TFGRAFT_INLINE void run(const Arguments& product) {
    const auto [line, vector] = divide(grid_thread(), product.vectors_of_row);
    const auto [batch, row] = divide(line, product.rows);
    if (batch >= product.batches) return;
    const int column = vector * kVectorFloats;
    Floats sums{};
    for (int split = 0; split < product.splits.value; ++split)
      sums = sums + load_floats(partial_sums_at(product, split, batch, row, column), product.columns - column);
    const int batch_offset = Coordinates(product.batch_axes, batch).offset(product.result_strides);
    finish_product<Activation>(product, batch, batch_offset, row, column, sums);
  }
};

}  // namespace tfgraft::native::cuda
