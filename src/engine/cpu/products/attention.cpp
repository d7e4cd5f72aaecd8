// Attention in one pass. A task packs one head's keys and values, and then takes its queries a few rows at a time, so
// their scores never leave the cache:
//
//   scores = rows * keys'     scores = softmax(scores * scale + mask)     result rows = scores * values
#include <array>

#include "engine/cpu/launching.h"
#include "engine/cpu/products/product_tasks.h"

namespace tfgraft::native {
namespace {

constexpr int64_t kAttentionRows = 48;
/// So few rows do not repay packing the keys.
constexpr int64_t kMostRowsOfUnpackedKeys = 2;

/// A matrix that is packed for the micro-kernel, unless it is a single panel as it lies.
class RightMatrix {
 public:
  RightMatrix(const Kernels& kernels, int64_t depth, int64_t columns, int64_t row_stride, int64_t column_stride)
      : kernels_(kernels),
        panels_(columns, kernels),
        depth_{0, depth},
        row_stride_(row_stride),
        column_stride_(column_stride),
        lies_packed_(panels_.count() == 1 && column_stride == 1 && row_stride == panels_.padded_columns(0) &&
                     columns == row_stride) {}

  int64_t scratch_floats() const { return lies_packed_ ? 0 : depth_.length * panels_.first_column(panels_.count()); }

  const float* pack(const float* matrix, float* scratch) const {
    if (lies_packed_) return matrix;
    for (int64_t panel = 0; panel < panels_.count(); ++panel) {
      const int64_t first = panels_.first_column(panel);
      kernels_.pack({matrix + (first * column_stride_), row_stride_, column_stride_}, depth_.length,
                    panels_.columns(panel), scratch + (first * depth_.length));
    }
    return scratch;
  }

  void multiply(const float* left, int64_t left_stride, int64_t rows, const float* packed, float* out,
                int64_t out_stride) const {
    std::array<int64_t, kAttentionRows> offsets;
    for (int64_t row = 0; row < rows; ++row) offsets[row] = row * left_stride;
    for (int64_t panel = 0; panel < panels_.count(); ++panel) {
      const int64_t first = panels_.first_column(panel);
      kernels_.multiply({.left = left,
                         .row_offsets = offsets.data(),
                         .rows = rows,
                         .segments = &depth_,
                         .segment_count = 1,
                         .right = packed + (first * depth_.length),
                         .columns = panels_.columns(panel),
                         .out = out + first,
                         .out_stride = out_stride});
    }
  }

 private:
  const Kernels& kernels_;
  Panels panels_;
  Segment depth_;
  int64_t row_stride_;
  int64_t column_stride_;
  bool lies_packed_;
};

/// One operand's matrices.
struct BatchOfMatrices {
  explicit BatchOfMatrices(const View& all)
      : view(all), starts(all.axes(0, all.rank() - 2)), row_stride(all.strides[all.rank() - 2]) {}

  float* row(const Context& context, int64_t batch, int64_t row) const {
    return context.origin<float>(view) + starts.offset(batch) + (row * row_stride);
  }

  View view;
  Layout starts;
  int64_t row_stride;
};

class AttentionLayer {
 public:
  AttentionLayer(const launch::Attend& attend, const Kernels& kernels, int threads)
      : query_(attend.query),
        key_(attend.key),
        value_(attend.value),
        result_(attend.result),
        rows_(attend.query.sizes[attend.query.rank() - 2]),
        length_(attend.key.sizes[attend.key.rank() - 2]),
        keys_(kernels, attend.key.sizes.back(), length_, 1, key_.row_stride),
        values_(kernels, length_, attend.value.sizes.back(), value_.row_stride, 1),
        scale_(attend.scale),
        weigh_scores_(kernels.weigh_scores),
        dot_rows_(rows_ <= kMostRowsOfUnpackedKeys ? kernels.dot_rows : nullptr) {
    if (attend.mask) mask_.emplace(*attend.mask);
    // Heads are split by rows only where there are too few of them, since each part packs the keys again.
    const int64_t batches = result_.starts.count();
    parts_ =
        std::clamp<int64_t>(divide_up(2 * threads, batches), 1, threads == 1 ? 1 : divide_up(rows_, kAttentionRows));
    tasks_ = batches * parts_;
    // Under 4 rows, the time goes on reading the keys and values.
    constexpr double kLeastSharedWork = 2e5;
    is_small_ = static_cast<double>(batches * std::max<int64_t>(rows_, 4)) * static_cast<double>(length_) *
                    static_cast<double>(attend.key.sizes.back() + attend.value.sizes.back()) <
                kLeastSharedWork;
  }

  void run(const Context& context) const {
    parallel_for(is_small_ ? Workers() : context.threads, tasks_, [&](int64_t task) {
      const int64_t part = task % parts_;
      run_rows(context, task / parts_, {rows_ * part / parts_, rows_ * (part + 1) / parts_});
    });
  }

 private:
  void run_rows(const Context& context, int64_t batch, Range rows) const {
    const int64_t floats =
        keys_.scratch_floats() + values_.scratch_floats() + (std::min(rows_, kAttentionRows) * length_);
    auto* scratch = reinterpret_cast<float*>(thread_scratch(Scratch::Product, floats * width_of(Type::Float32)));
    const float* keys = key_.row(context, batch, 0);
    if (!dot_rows_) keys = keys_.pack(keys, scratch);
    const float* values = values_.pack(value_.row(context, batch, 0), scratch + keys_.scratch_floats());
    float* scores = scratch + keys_.scratch_floats() + values_.scratch_floats();
    for (int64_t first = rows.begin; first < rows.end; first += kAttentionRows) {
      const int64_t count = std::min(kAttentionRows, rows.end - first);
      score_rows(query_.row(context, batch, first), count, keys, scores);
      weigh(scores, count, mask_ ? mask_->row(context, batch, first) : nullptr);
      values_.multiply(scores, length_, count, values, result_.row(context, batch, first), result_.row_stride);
    }
  }

  void score_rows(const float* queries, int64_t count, const float* keys, float* scores) const {
    if (!dot_rows_) return keys_.multiply(queries, query_.row_stride, count, keys, scores, length_);
    for (int64_t row = 0; row < count; ++row) {
      dot_rows_(keys, key_.row_stride, length_, queries + (row * query_.row_stride), key_.view.sizes.back(),
                scores + (row * length_));
    }
  }

  void weigh(float* scores, int64_t rows, const float* mask) const {
    const int64_t stride = mask ? mask_->row_stride : 0;
    const int64_t step = mask ? mask_->view.strides.back() : 1;
    if (step == 1) return weigh_scores_({scores, rows, length_, scale_, mask, stride});
    // The kernel reads only masks whose rows are dense.
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < length_; ++i)
        scores[(row * length_) + i] = (scores[(row * length_) + i] * scale_) + mask[(row * stride) + (i * step)];
    }
    weigh_scores_({scores, rows, length_, 1, nullptr, 0});
  }

  BatchOfMatrices query_;
  BatchOfMatrices key_;
  BatchOfMatrices value_;
  BatchOfMatrices result_;
  std::optional<BatchOfMatrices> mask_;
  int64_t rows_;
  int64_t length_;
  RightMatrix keys_;
  RightMatrix values_;
  float scale_;
  decltype(Kernels::weigh_scores) weigh_scores_;
  /// Null if the keys are packed.
  decltype(Kernels::dot_rows) dot_rows_;
  int64_t parts_;
  int64_t tasks_;
  bool is_small_;
};

}  // namespace

void add_actions(const launch::Attend& attend, Builder& builder) {
  const auto layer = std::make_shared<const AttentionLayer>(attend, builder.kernels(), builder.threads());
  builder.add([layer](const Context& context) { layer->run(context); });
}

}  // namespace tfgraft::native
