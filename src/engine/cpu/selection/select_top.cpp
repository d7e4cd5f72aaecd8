#include "engine/cpu/selection/select_top.h"

#include "engine/cpu/launching.h"
#include "engine/cpu/selection/top_k.h"

namespace tfgraft::native {
namespace {

/// `place` counts the elements of the results.
void write_choice(const launch::SelectTop& select, const Context& context, int64_t place, float score, int64_t column) {
  context.data<float>(select.values)[place] = score;
  context.set_index(select.columns, place, column);
}

/// `scores` are whole rows, from `first_row` on.
void select_in_rows(const launch::SelectTop& select, const Context& context, std::span<const float> scores,
                    int64_t first_row) {
  const int64_t length = select.x.sizes[1];
  const int64_t k = select.values.sizes[1];
  const Sizes columns = top_k_columns(scores, length, k, select.is_sorted, context.threads);
  for (int64_t row = 0; row * k < std::ssize(columns); ++row) {
    for (int64_t i = row * k; i < (row + 1) * k; ++i)
      write_choice(select, context, (first_row * k) + i, scores[(row * length) + columns[i]], columns[i]);
  }
}

/// A task takes a block of rows through one part of the columns, band by band. Each part must find k candidates of its
/// own, so the columns are split only where the rows are too few for the threads.
class BandSelection {
 public:
  BandSelection(const Builder& builder, launch::SelectTop select, const Panels& panels, MakeScores make_scores)
      : select_(std::move(select)),
        panels_(panels),
        make_scores_(std::move(make_scores)),
        rows_(select_.x.sizes[0]),
        length_(select_.x.sizes[1]),
        k_(select_.values.sizes[1]),
        panels_of_band_(kBandStride / builder.kernels().panel_columns) {
    const int64_t threads = builder.threads();
    const int64_t for_all_threads = divide_up(rows_, ProductTasks::kMostBlockRows * threads) * threads;
    row_blocks_ = std::clamp<int64_t>(rows_ / ProductTasks::kFewestRowsAtOnce, 1, for_all_threads);
    parts_ = std::min(divide_up(threads, row_blocks_), panels_.count());
  }

  void operator()(const Context& context) const {
    std::vector<Collectors> found(row_blocks_ * parts_);
    parallel_for(context.threads, std::ssize(found), [&](int64_t task) {
      const int64_t block = task / parts_;
      found[task] = collect(context, rows_of(block), panels_of(task % parts_));
      if (parts_ == 1) finish(context, rows_of(block), std::span(found).subspan(task, 1));
    });
    if (parts_ == 1) return;
    parallel_for(context.threads, row_blocks_, [&](int64_t block) {
      finish(context, rows_of(block), std::span(found).subspan(block * parts_, parts_));
    });
  }

 private:
  /// One for each row of a block.
  using Collectors = std::vector<TopKCollector<float>>;

  Range rows_of(int64_t block) const { return {rows_ * block / row_blocks_, rows_ * (block + 1) / row_blocks_}; }
  Range panels_of(int64_t part) const {
    return {panels_.count() * part / parts_, panels_.count() * (part + 1) / parts_};
  }

  /// Has the layer write these rows and panels to the start of `window`. `buffers` is the task's copy of the context's.
  void make(const Context& context, std::vector<char*>& buffers, Range rows, Range panels, float* window) const {
    // Where the whole tensor would start, so that the layer need not know of the window.
    const int64_t corner = (rows.begin * kBandStride) + panels_.first_column(panels.begin);
    buffers[select_.x.buffer] = reinterpret_cast<char*>(window - corner);
    make_scores_({buffers, Workers(), nullptr, context.seen_ranges}, {0, rows, panels});
  }

  Collectors collect(const Context& context, Range rows, Range panels) const {
    Collectors collectors(rows.end - rows.begin, TopKCollector<float>(k_));
    auto* window = reinterpret_cast<float*>(
        thread_scratch(Scratch::Chain, std::ssize(collectors) * kBandStride * width_of(Type::Float32)));
    std::vector<char*> buffers = context.buffers;
    for (int64_t first = panels.begin; first < panels.end; first += panels_of_band_) {
      const Range band{first, std::min(first + panels_of_band_, panels.end)};
      make(context, buffers, rows, band, window);
      const int64_t column = panels_.first_column(band.begin);
      const int64_t count = std::min(panels_.first_column(band.end), length_) - column;
      for (int64_t i = 0; i < std::ssize(collectors); ++i)
        collectors[i].add(std::span(window + (i * kBandStride), count), column);
    }
    return collectors;
  }

  /// Merges the parts, writes the answers, and frees the collectors.
  void finish(const Context& context, Range rows, std::span<Collectors> parts) const {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      TopKCollector<float>& collector = parts.front()[row - rows.begin];
      for (const Collectors& later : parts.subspan(1)) collector.merge(later[row - rows.begin]);
      if (collector.has_nan()) {
        select_in_whole_row(context, row);
        continue;
      }
      for (int64_t place = row * k_; const auto& [score, column] : collector.best())
        write_choice(select_, context, place++, score, column);
    }
    for (Collectors& part : parts) part = Collectors();
  }

  /// With a NaN, TensorFlow's answer depends on every score, so the row is made again.
  void select_in_whole_row(const Context& context, int64_t row) const {
    std::vector<float> scores(length_);
    std::vector<char*> buffers = context.buffers;
    make(context, buffers, {row, row + 1}, {0, panels_.count()}, scores.data());
    select_in_rows(select_, {context.buffers}, scores, row);
  }

  launch::SelectTop select_;
  Panels panels_;
  MakeScores make_scores_;
  int64_t rows_;
  int64_t length_;
  int64_t k_;
  int64_t panels_of_band_;
  int64_t row_blocks_;
  int64_t parts_;
};

}  // namespace

void add_actions(const launch::SelectTop& select, Builder& builder) {
  builder.add([select](const Context& context) {
    select_in_rows(select, context, std::span(context.data<float>(select.x), select.x.count()), 0);
  });
}

bool is_worth_selecting_by_bands(const launch::SelectTop& select, const Builder& builder) {
  constexpr int64_t kFewestScoresForEachChoice = 64;
  constexpr int64_t kFewestCachefuls = 24;
  const int64_t length = select.x.sizes[1];
  return select.is_sorted && length > kBandStride && length >= kFewestScoresForEachChoice * select.values.sizes[1] &&
         select.x.count() * select.x.width() >= kFewestCachefuls * builder.threads() * builder.cache_bytes();
}

void add_selection_by_bands(Builder& builder, const launch::SelectTop& select, const Panels& panels,
                            MakeScores make_scores) {
  builder.add(BandSelection(builder, select, panels, std::move(make_scores)));
}

}  // namespace tfgraft::native
