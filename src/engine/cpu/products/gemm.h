// The one loop of every matrix product, whatever its number type.
#pragma once

#include <array>

#include "engine/cpu/products/product_tasks.h"

namespace tfgraft::native {

/// So much of the depth that one panel's part of it stays in the second cache.
struct DepthBlock {
  /// Along the depth of the packed weights.
  int64_t first = 0;
  int64_t length = 0;
  /// In a row of the left operand.
  std::vector<Segment> segments;
};

/// Into blocks of this length, but for the last. Even no depth has one, which writes the zeros and the bias.
std::vector<DepthBlock> cut_depth(std::span<const Segment> depth, int64_t length);

/// One call of a micro-kernel: a block's rows, times one panel's part of the depth.
struct GemmTile {
  Range rows;
  /// Where each of those starts in the left operand.
  const int64_t* row_offsets;
  int64_t first_column;
  int64_t columns;
  int64_t padded_columns;
  const DepthBlock& depth;
  /// The sums are then complete, so the tile takes its bias, residual and clamp.
  bool ends_depth;
};

/// A product, cut into blocks for the threads and into tiles for the cache. A number type plugs in as a multiplier,
/// which lives for one block:
///
///   void prepare_left(std::span<int64_t> row_offsets);   may convert the rows, and then says where they are
///   void multiply(const GemmTile& tile);
///   void finish(Range rows, Range columns);              what the micro-kernel leaves undone
class Gemm {
 public:
  /// `depth` is a row of the left operand as the multiplier has prepared it. No tile is deeper than `most_depth`.
  Gemm(ProductShape shape, std::span<const Segment> depth, int64_t most_depth, const Kernels& kernels, int threads);

  const ProductTasks& tasks() const { return tasks_; }
  const ProductShape& shape() const { return tasks_.shape(); }
  const std::vector<DepthBlock>& depth_blocks() const { return depth_blocks_; }

  void run_block(const ProductBlock& block, auto multiplier) const {
    std::array<int64_t, ProductTasks::kMostBlockRows> offsets;
    const int64_t rows = block.rows.end - block.rows.begin;
    shape().rows.offsets(block.rows.begin, rows, offsets.data());
    multiplier.prepare_left(std::span(offsets).first(rows));
    const Panels& panels = tasks_.panels();
    for (int64_t panel = block.panels.begin; panel < block.panels.end; ++panel) {
      for (const DepthBlock& depth : depth_blocks_) {
        multiplier.multiply(GemmTile{block.rows, offsets.data(), panels.first_column(panel), panels.columns(panel),
                                     panels.padded_columns(panel), depth, &depth == &depth_blocks_.back()});
      }
    }
    multiplier.finish(block.rows, tasks_.columns_of(block));
  }

 private:
  ProductTasks tasks_;
  std::vector<DepthBlock> depth_blocks_;
};

}  // namespace tfgraft::native
