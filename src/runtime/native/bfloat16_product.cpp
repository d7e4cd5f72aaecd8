// A layer that rounds its data to bfloat16, so that one instruction multiplies two steps along the depth. Each task
// rounds its own rows into scratch memory, and hands the float32 micro-kernel's twin a product of half the depth.
#include "runtime/native/layer_product.h"
#include "runtime/native/memory.h"
#include "runtime/native/packing.h"

namespace tfgraft::native {
namespace {

/// So that one panel's part of the depth stays in the second cache.
constexpr int64_t kMostBlockPairs = 512;

class BFloat16Layer {
 public:
  BFloat16Layer(Planner& planner, const LayerProduct& product, LayerOutput output)
      : kernels_(&planner.kernels()),
        tasks_(product.shape, *kernels_, planner.threads()),
        left_(product.left),
        group_stride_(product.group_stride),
        weights_(pack_pairs(planner, planner.stored(1), product.weights)),
        pairs_(divide_up(tasks_.depth(), 2)),
        block_pairs_(divide_up(pairs_, divide_up(pairs_, kMostBlockPairs))),
        // An odd number of cache lines, so that the rows of a tile fall in different sets of the cache.
        row_stride_((divide_up(pairs_, kMostLanes) | 1) * kMostLanes),
        output_(std::move(output)) {}

  const ProductTasks& tasks() const { return tasks_; }

  void run_block(const Frame& frame, const ProductBlock& block) const {
    const Panels& panels = tasks_.panels();
    const int64_t rows = block.rows.end - block.rows.begin;
    const int64_t out_stride = tasks_.shape().out_stride;
    const int64_t first_channel = block.batch * tasks_.shape().columns;
    const int64_t corner = (block.rows.begin * out_stride) + first_channel;
    float* out = frame.data<float>(output_.result) + corner;
    const float* weights = weights_ + (block.batch * pairs_ * panels.first_column(panels.count()));
    RowOffsets offsets;
    const float* left = round_rows(frame, block, offsets);
    for (int64_t panel = block.panels.begin; panel < block.panels.end; ++panel) {
      const int64_t column = panels.first_column(panel);
      const int64_t padded_columns = panels.padded_columns(panel);
      for (int64_t first = 0; first < pairs_; first += block_pairs_) {
        const Segment part{first, std::min(block_pairs_, pairs_ - first)};
        const float* right = weights + (column * pairs_) + (first * padded_columns);
        PanelProduct product{.left = left,
                             .row_offsets = offsets.data(),
                             .rows = rows,
                             .segments = &part,
                             .segment_count = 1,
                             .right = right,
                             .columns = panels.columns(panel),
                             .out = out + column,
                             .out_stride = out_stride,
                             .accumulates = first > 0,
                             .upcoming = right + (part.length * padded_columns),
                             .upcoming_count = part.length * padded_columns};
        if (first + part.length == pairs_) {
          product.bias = output_.bias_from(frame, first_channel + column);
          product.residual = output_.residual_from(frame, corner + column);
          product.clamp = output_.activation.clamp();
        }
        kernels_->multiply_pairs(product);
      }
    }
    const Range columns = tasks_.columns_of(block);
    output_.activation.apply(out + columns.begin, rows, columns.end - columns.begin, out_stride);
  }

 private:
  using RowOffsets = std::array<int64_t, ProductTasks::kMostBlockRows>;

  /// Returns the block's rows as pairs, and sets where each starts.
  const float* round_rows(const Frame& frame, const ProductBlock& block, RowOffsets& offsets) const {
    const ProductShape& shape = tasks_.shape();
    const int64_t rows = block.rows.end - block.rows.begin;
    const float* left = frame.data<float>(left_) + (block.batch * group_stride_);
    char* scratch = thread_scratch(Scratch::Product, rows * row_stride_ * width_of(Type::Float32));
    shape.rows.offsets(block.rows.begin, rows, offsets.data());
    for (int64_t i = 0; i < rows; ++i) {
      uint16_t* rounded = reinterpret_cast<uint16_t*>(scratch) + (2 * i * row_stride_);
      // An odd depth leaves this half of the last pair as it is.
      rounded[(2 * pairs_) - 1] = 0;
      kernels_->round_row(left + offsets[i], shape.segments.data(), std::ssize(shape.segments), rounded);
      offsets[i] = i * row_stride_;
    }
    return reinterpret_cast<const float*>(scratch);
  }

  const Kernels* kernels_;
  ProductTasks tasks_;
  Tensor left_;
  int64_t group_stride_;
  const float* weights_;
  int64_t pairs_;
  int64_t block_pairs_;
  /// Of the rounded rows, in pairs.
  int64_t row_stride_;
  LayerOutput output_;
};

}  // namespace

void add_bfloat16_product(Planner& planner, const LayerProduct& product, const LayerOutput& output) {
  if (output.result.count() == 0) return;
  add_blocks(planner, product, product.in_pieces(output, width_of(Encoding::BFloat16)),
             BFloat16Layer(planner, product, output));
}

}  // namespace tfgraft::native
