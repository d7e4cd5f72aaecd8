#include "engine/cpu/products/product_tasks.h"

namespace tfgraft::native {
namespace {

/// Each pass through the weights serves a block of rows. With weights that stay in the cache, fewer rows leave their
/// results there too.
constexpr int64_t kBlockRowsForSmallWeights = 96;
constexpr int64_t kLargestSmallWeights = int64_t{64} << 10;
/// Up to so many weights, every thread can afford to read them all.
constexpr int64_t kMostWeightsForEachThread = int64_t{3} << 20;
/// A task of fewer multiply-adds is done before another core has heard of it.
constexpr double kLeastTaskWork = 2e5;
/// Tasks are small enough that a thread which is held up leaves its last ones to the others.
constexpr int64_t kTasksPerThread = 4;

}  // namespace

Panels::Panels(int64_t columns, const Kernels& kernels)
    : columns_(columns),
      lanes_(kernels.lanes),
      vectors_(divide_up(columns, lanes_)),
      count_(std::max(divide_up(columns, kernels.panel_columns), vectors_ * lanes_ / kernels.best_panel_columns)) {}

ProductTasks::ProductTasks(ProductShape shape, const Kernels& kernels, int threads)
    : shape_(std::move(shape)), panels_(shape_.columns, kernels), rows_(count_of(shape_.rows.sizes)) {
  std::vector<Layout> rows{shape_.rows};
  merge_axes(rows);
  shape_.rows = rows.front();
  for (const Segment& segment : shape_.segments) depth_ += segment.length;
  if (rows_ > 0 && shape_.columns > 0 && shape_.batches > 0) cut(threads);
}

int64_t ProductTasks::usual_block_rows(int64_t rows) const {
  const bool has_small_weights = depth_ * shape_.columns <= kLargestSmallWeights;
  return has_small_weights && rows > kMostBlockRows ? kBlockRowsForSmallWeights : kMostBlockRows;
}

/// Threads split the rows if there are enough, so that each finds its own in its cache from the layer before. Where a
/// few rows meet many weights they split the columns, and each reads only its part of the weights.
void ProductTasks::cut(int threads) {
  // Under 4 rows, the time goes on reading the weights.
  const double work = static_cast<double>(std::max<int64_t>(rows_, 4)) * static_cast<double>(depth_ * shape_.columns) *
                      static_cast<double>(shape_.batches);
  const auto affordable =
      static_cast<int64_t>(std::min(work / kLeastTaskWork, static_cast<double>(kTasksPerThread * threads)));
  is_small_ = threads == 1 || affordable < 2;
  const int64_t wanted = is_small_ ? 1 : divide_up(affordable, shape_.batches);

  constexpr int64_t kFewestBlockRows = 12;
  const int64_t most_row_blocks = std::max<int64_t>(rows_ / kFewestBlockRows, 1);
  row_blocks_ = divide_up(rows_, usual_block_rows(rows_));
  if (rows_ > shape_.columns) {
    row_blocks_ = std::max(row_blocks_, std::min(wanted, most_row_blocks));
  } else if (!is_small_ && shape_.batches == 1 && has_rows_for_all(rows_, threads) &&
             depth_ * shape_.columns <= kMostWeightsForEachThread) {
    row_blocks_ = divide_up(row_blocks_, threads) * threads;
    column_groups_ = 1;
    return;
  }
  column_groups_ = std::min(divide_up(wanted, row_blocks_), panels_.count());
  // Groups have equal numbers of panels if they can, and the threads equal numbers of tasks.
  while (panels_.count() % column_groups_ != 0 && panels_.count() < 4 * column_groups_) ++column_groups_;
  while (wanted > 1 && (row_blocks_ * column_groups_ * shape_.batches) % threads != 0 && row_blocks_ < most_row_blocks)
    ++row_blocks_;
}

ProductBlock ProductTasks::block_of(int64_t task) const {
  const int64_t batch = task / (row_blocks_ * column_groups_);
  task %= row_blocks_ * column_groups_;
  const bool splits_rows = rows_ > shape_.columns;
  const int64_t row_block = splits_rows ? task / column_groups_ : task % row_blocks_;
  const int64_t group = splits_rows ? task % column_groups_ : task / row_blocks_;
  return {batch,
          {rows_ * row_block / row_blocks_, rows_ * (row_block + 1) / row_blocks_},
          {panels_.count() * group / column_groups_, panels_.count() * (group + 1) / column_groups_}};
}

}  // namespace tfgraft::native
