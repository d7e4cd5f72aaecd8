// Cuts matrix products into panels, and into tasks of cache-sized blocks.
#pragma once

#include "engine/plan/layout.h"
#include "engine/system/pool.h"
#include "kernels/kernels.h"

namespace tfgraft::native {

/// The columns of a right operand, dealt evenly to panels in whole vectors: 9 vectors are 3, 3 and 3, and not 4, 4
/// and 1.
class Panels {
 public:
  Panels(int64_t columns, const Kernels& kernels);

  int64_t count() const { return count_; }
  /// With `count()`, the columns of all panels with their padding.
  int64_t first_column(int64_t panel) const { return count_ == 0 ? 0 : vectors_ * panel / count_ * lanes_; }
  int64_t padded_columns(int64_t panel) const { return first_column(panel + 1) - first_column(panel); }
  int64_t columns(int64_t panel) const { return std::min(first_column(panel + 1), columns_) - first_column(panel); }

 private:
  int64_t columns_;
  int64_t lanes_;
  int64_t vectors_;
  int64_t count_;
};

struct ProductShape {
  int64_t batches = 1;
  /// Where each row of the left operand starts.
  Layout rows;
  std::vector<Segment> segments;
  int64_t columns;
  int64_t out_stride;
};

/// Some rows and panels of one of the batches.
struct ProductBlock {
  int64_t batch;
  Range rows;
  Range panels;
};

class ProductTasks {
 public:
  /// No block has more.
  static constexpr int64_t kMostBlockRows = 256;
  /// With fewer rows at a time, each pass through the weights does too little.
  static constexpr int64_t kFewestRowsAtOnce = 48;

  static bool has_rows_for_all(int64_t rows, int threads) { return rows >= kFewestRowsAtOnce * threads; }

  ProductTasks(ProductShape shape, const Kernels& kernels, int threads);

  const ProductShape& shape() const { return shape_; }
  const Panels& panels() const { return panels_; }
  int64_t depth() const { return depth_; }
  /// Whether several blocks of `run` have the same rows.
  bool splits_columns() const { return column_groups_ > 1; }
  Range columns_of(const ProductBlock& block) const {
    return {panels_.first_column(block.panels.begin), std::min(panels_.first_column(block.panels.end), shape_.columns)};
  }

  /// Calls `run_block` for blocks that cover the product.
  void run(Workers threads, const auto& run_block) const {
    parallel_for(is_small_ ? Workers() : threads, shape_.batches * row_blocks_ * column_groups_,
                 [&](int64_t task) { run_block(block_of(task)); });
  }

  /// The same for some rows of one batch, on this thread.
  void run_rows(int64_t batch, Range rows, const auto& run_block) const {
    const int64_t count = rows.end - rows.begin;
    const int64_t blocks = divide_up(count, usual_block_rows(count));
    for (int64_t i = 0; i < blocks; ++i) {
      run_block(ProductBlock{
          batch, {rows.begin + (count * i / blocks), rows.begin + (count * (i + 1) / blocks)}, {0, panels_.count()}});
    }
  }

 private:
  void cut(int threads);
  ProductBlock block_of(int64_t task) const;
  int64_t usual_block_rows(int64_t rows) const;

  ProductShape shape_;
  Panels panels_;
  int64_t rows_;
  int64_t depth_ = 0;
  int64_t row_blocks_ = 0;
  int64_t column_groups_ = 0;
  bool is_small_ = false;
};

}  // namespace tfgraft::native
