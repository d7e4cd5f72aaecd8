// A formula over whole tensors, which are seen as rows and columns and cut into blocks.
#include <algorithm>
#include <cstring>

#include "engine/cpu/elementwise/block_formula.h"
#include "engine/cpu/launching.h"
#include "engine/cpu/movement/copying.h"
#include "engine/system/pool.h"

namespace tfgraft::native {
namespace {

struct Grid {
  int64_t rows = 0;
  int64_t columns = 0;
  /// For each input, where its part of each row starts, and whether that is the whole row or one number.
  std::vector<Layout> row_starts;
  std::vector<BlockFormula::Input> inputs;
};

/// The rows are the last axis if the formula reads whole rows. Otherwise they are as many of the last axes as can be,
/// so that [8,100,16] + [8,100,16] is one row.
Grid grid_of(const Views& inputs, Sizes sizes, bool keeps_last_axis) {
  if (keeps_last_axis) {
    require(!sizes.empty(), "a scalar has no last axis");
    for (const View& input : inputs) {
      if (input.rank() > 0 && input.sizes.back() != 1) sizes.back() = input.sizes.back();
    }
  }
  std::vector<Layout> layouts;
  for (const View& input : inputs) layouts.push_back(Layout::dense(input.sizes).broadcast(sizes));
  if (!keeps_last_axis) merge_axes(layouts);

  Grid grid{.columns = layouts.front().sizes.back()};
  for (size_t i = 0; i < inputs.size(); ++i) {
    Extent extent = layouts[i].strides.back() != 0 || grid.columns == 1 ? Extent::Full : Extent::OnePerRow;
    if (!keeps_last_axis && inputs[i].count() == 1 && count_of(sizes) > 1) extent = Extent::Scalar;
    grid.inputs.push_back({inputs[i].type, extent});
    grid.row_starts.push_back(layouts[i].axes(0, layouts[i].rank() - 1));
  }
  merge_axes(grid.row_starts);
  grid.rows = count_of(grid.row_starts.front().sizes);
  return grid;
}

/// Short rows would each be fetched on their own. So a small input is first repeated along the last axes, which then
/// merge: beside [n, h, w, 8, 4], a mean of [n, 1, 1, 8, 1] becomes [n, 1, 1, 8, 4], and the rows have 32 numbers.
void lengthen_rows(Builder& builder, Views& inputs, const Sizes& sizes) {
  constexpr int64_t kShortRow = 32;
  constexpr int64_t kLeastRepeats = 16;
  if (grid_of(inputs, sizes, false).columns >= kShortRow) return;
  const int64_t most_elements = count_of(sizes) / kLeastRepeats;
  Sizes row(sizes.size(), 1);
  for (size_t axis = sizes.size(); axis-- > 0 && count_of(row) < kShortRow;) {
    if (count_of(row) * sizes[axis] > BlockFormula::kUsualElements) break;
    row[axis] = sizes[axis];
  }
  for (View& input : inputs) {
    const Sizes repeated = broadcast_sizes(input.sizes, row);
    if (input.count() > 1 && count_of(repeated) <= most_elements)
      input = dense_copy(builder, input.with(input.broadcast(repeated)));
  }
}

class FormulaAction {
 public:
  FormulaAction(const Builder& builder, const Formula& formula, Views inputs, View result, bool reads_rows)
      : inputs_(std::move(inputs)),
        result_(std::move(result)),
        grid_(grid_of(inputs_, result_.sizes, reads_rows)),
        block_rows_(
            std::clamp<int64_t>(BlockFormula::kUsualElements / std::max<int64_t>(grid_.columns, 1), 1, grid_.rows)),
        block_columns_(reads_rows ? grid_.columns : std::min(grid_.columns, BlockFormula::kUsualElements)),
        formula_(formula, grid_.inputs, builder.kernels(), block_elements()),
        blocks_per_row_(reads_rows ? 1 : divide_up(grid_.columns, block_columns_)),
        passes_(std::ssize(formula)),
        is_one_run_(grid_.rows == 1 && !reads_rows) {
    require(grid_.rows * length(formula_.result_extent(), grid_.columns) == result_.count(),
            "a formula has rows of several lengths");
  }

  void run(const Context& context) const {
    const int64_t blocks = divide_up(grid_.rows, block_rows_) * blocks_per_row_;
    const int64_t bytes_each = block_elements() * result_.width() * (1 + (passes_ / 2));
    parallel_ranges(context.threads, blocks, bytes_each, [&](int64_t begin, int64_t end) {
      run_blocks(context, {0, grid_.rows}, {0, grid_.columns}, {begin, end});
    });
  }

  /// A piece is a row, or an element if there is only one row.
  int64_t pieces() const { return is_one_run_ ? grid_.columns : grid_.rows; }

  void run_pieces(const Context& context, Range pieces) const {
    const int64_t count = pieces.end - pieces.begin;
    if (is_one_run_) return run_blocks(context, {0, 1}, pieces, {0, divide_up(count, block_columns_)});
    run_blocks(context, pieces, {0, grid_.columns}, {0, divide_up(count, block_rows_) * blocks_per_row_});
  }

  /// The inputs that are not repeated.
  std::map<int, Piecewise::Reads> sources() const {
    std::map<int, Piecewise::Reads> sources;
    for (const View& input : inputs_) {
      if (input.count() == grid_.rows * grid_.columns) sources[input.buffer] = reads_own(input.count() / pieces());
    }
    return sources;
  }

 private:
  struct Block {
    int64_t row;
    int64_t rows;
    int64_t column;
  };

  static int64_t length(Extent extent, int64_t columns) { return extent == Extent::Full ? columns : 1; }
  int64_t block_elements() const { return block_rows_ * std::max<int64_t>(block_columns_, 1); }

  /// Room for an input's part of a block.
  struct Copy {
    char* data;
    /// If all its rows are one row of the input, where that starts; else -1.
    int64_t repeated_row = -1;
  };

  /// The input's part of the block: where it lies, if that is dense, and else a copy. A copy that repeats one row is
  /// kept for as many blocks as it serves.
  const char* load(const Context& context, size_t i, const Block& block, Copy& copy) const {
    const char* data = context.data(inputs_[i]);
    const int64_t width = inputs_[i].width();
    const Extent extent = grid_.inputs[i].extent;
    if (extent == Extent::Scalar) {
      if (std::exchange(copy.repeated_row, 0) != 0) repeat_scalar(data, width, copy.data);
      return copy.data;
    }
    const Layout& starts = grid_.row_starts[i];
    const int64_t row_length = length(extent, grid_.columns);
    const int64_t first = starts.offset(block.row);
    const bool is_in_one_run = (block.row % starts.sizes.back()) + block.rows <= starts.sizes.back();
    if (block.rows == 1 || (is_in_one_run && starts.strides.back() == row_length))
      return data + ((first + (extent == Extent::Full ? block.column : 0)) * width);
    const int64_t row_bytes = row_length * width;
    if (row_bytes == 0) return copy.data;
    if (is_in_one_run && starts.strides.back() == 0) {
      if (std::exchange(copy.repeated_row, first) == first) return copy.data;
      for (int64_t row = 0; row < block_rows_; ++row)
        std::memcpy(copy.data + (row * row_bytes), data + (first * width), row_bytes);
      return copy.data;
    }
    copy.repeated_row = -1;
    std::array<int64_t, BlockFormula::kUsualElements> offsets;
    starts.offsets(block.row, block.rows, offsets.data());
    for (int64_t row = 0; row < block.rows; ++row)
      std::memcpy(copy.data + (row * row_bytes), data + (offsets[row] * width), row_bytes);
    return copy.data;
  }

  /// Some of the blocks into which these rows and columns are cut.
  void run_blocks(const Context& context, Range rows, Range columns, Range blocks) const {
    const int64_t copy_bytes =
        aligned(std::max(block_rows_ == 1 ? 0 : block_elements(), kMostLanes) * width_of(Type::Int64));
    char* scratch = thread_scratch(Scratch::Formula, formula_.scratch_bytes() + (std::ssize(inputs_) * copy_bytes));
    std::vector<Copy> copies(inputs_.size());
    for (size_t i = 0; i < copies.size(); ++i) copies[i].data = scratch + formula_.scratch_bytes() + (i * copy_bytes);
    std::vector<const char*> operands(inputs_.size());
    const int64_t result_length = length(formula_.result_extent(), grid_.columns);
    for (int64_t index = blocks.begin; index < blocks.end; ++index) {
      const int64_t row = rows.begin + (index / blocks_per_row_ * block_rows_);
      const Block block{row, std::min(block_rows_, rows.end - row),
                        columns.begin + (index % blocks_per_row_ * block_columns_)};
      for (size_t i = 0; i < inputs_.size(); ++i) operands[i] = load(context, i, block, copies[i]);
      char* out = context.data(result_) + (((row * result_length) + block.column) * result_.width());
      formula_.run(operands.data(), out, block.rows, std::min(block_columns_, columns.end - block.column), scratch);
    }
  }

  Views inputs_;
  View result_;
  Grid grid_;
  int64_t block_rows_;
  int64_t block_columns_;
  BlockFormula formula_;
  int64_t blocks_per_row_;
  int64_t passes_;
  bool is_one_run_;
};

}  // namespace

void add_actions(const launch::Map& map, Builder& builder) {
  const Formula& formula = map.formula;
  const View& result = map.result;
  Views inputs = map.inputs;
  const bool reads_rows = std::ranges::any_of(formula, reads_whole_rows, &Instruction::operation);
  if (!reads_rows) lengthen_rows(builder, inputs, result.sizes);
  const auto action = std::make_shared<const FormulaAction>(builder, formula, std::move(inputs), result, reads_rows);
  builder.add([=](const Context& context) { action->run(context); },
              {.result = result,
               .pieces = action->pieces(),
               .sources = action->sources(),
               .run = [=](const Context& context, Range pieces) { action->run_pieces(context, pieces); }});
}

}  // namespace tfgraft::native
