// A layer that rounds its data to bfloat16 or int16, so that one instruction multiplies two steps along the depth. A
// pair then takes the place of a float, in a product of half the depth. A convolution rounds each window by itself.
//
// In int16, each row has a scale for each block of the depth. A row for which there is none, as with a NaN or an
// infinity, is multiplied again in floats.
#include "engine/cpu/products/float_product.h"
#include "engine/cpu/products/layer_product.h"

namespace tfgraft::native {
namespace {

static_assert(2 * FloatMultiplier::kMostDepth <= kInt16Depth);

/// Some rows of the data after rounding, and behind them their scales, block by block.
struct RoundedRows {
  float* pairs;
  Range rows;
  int64_t stride;

  int64_t offset_of(int64_t row) const { return (row - rows.begin) * stride; }
  float* scales_from(int64_t block, int64_t row) const {
    return pairs + offset_of(rows.end) + (block * (rows.end - rows.begin)) + (row - rows.begin);
  }
};

class PairLayer {
 public:
  PairLayer(Builder& builder, const launch::Layer& layer, const LayerProduct& product, LayerOutput output)
      : kernels_(&builder.kernels()),
        is_int16_(multiplies_int16(layer)),
        left_(product.left),
        group_stride_(product.group_stride),
        packed_(pack_pairs(builder, layer.kernel, product.weights, is_int16_ ? Encoding::Int16 : Encoding::BFloat16)),
        pairs_(divide_up(product.weights.axes(1, product.weights.rank() - 1).count(), 2)),
        stride_(stride_of_pairs(pairs_)),
        gemm_(product.shape, std::array{Segment{0, pairs_}}, FloatMultiplier::kMostDepth, *kernels_, builder.threads()),
        float_blocks_(cut_depth(product.shape.segments, 2 * gemm_.depth_blocks().front().length)),
        output_(std::move(output)) {
    if (tasks().splits_columns() && product.shape.batches == 1)
      shared_ = builder.allocate(Type::Float32, {floats_for(count_of(product.shape.rows.sizes))});
  }

  const ProductTasks& tasks() const { return gemm_.tasks(); }

  /// Rows that several tasks read are rounded once, beforehand.
  void run(const Context& context) const {
    if (!shared_) return tasks().run(context.threads, [&](const ProductBlock& block) { run_block(context, block); });
    const RoundedRows rounded{context.data<float>(*shared_), {0, count_of(gemm_.shape().rows.sizes)}, stride_};
    parallel_ranges(context.threads, rounded.rows.end, 3 * pairs_ * width_of(Type::Float32),
                    [&](int64_t begin, int64_t end) { round(context.data<float>(left_), {begin, end}, rounded); });
    tasks().run(context.threads, [&](const ProductBlock& block) { multiply(context, block, rounded); });
  }

  void run_block(const Context& context, const ProductBlock& block) const {
    char* scratch =
        thread_scratch(Scratch::Product, floats_for(block.rows.end - block.rows.begin) * width_of(Type::Float32));
    const RoundedRows rounded{reinterpret_cast<float*>(scratch), block.rows, stride_};
    round(data_of(context, block), block.rows, rounded);
    multiply(context, block, rounded);
  }

 private:
  struct Multiplier {
    const PairLayer& layer;
    const Context& context;
    const ProductBlock& block;
    const RoundedRows& rounded;
    FloatMultiplier floats;

    void prepare_left(std::span<int64_t> row_offsets) const {
      for (int64_t row = block.rows.begin; int64_t& offset : row_offsets) offset = rounded.offset_of(row++);
    }
    void multiply(const GemmTile& tile) {
      if (layer.is_int16_)
        floats.row_scales = rounded.scales_from(&tile.depth - layer.gemm_.depth_blocks().data(), tile.rows.begin);
      floats.multiply(tile);
    }
    void finish(Range rows, Range columns) const {
      for (int64_t row = rows.begin; layer.is_int16_ && row < rows.end; ++row) {
        if (layer.lacks_scale(rounded, row)) layer.multiply_unrounded(context, block, row, floats.operands);
      }
      floats.finish(rows, columns);
    }
  };

  int64_t floats_for(int64_t rows) const { return rows * (stride_ + std::ssize(float_blocks_)); }
  const float* data_of(const Context& context, const ProductBlock& block) const {
    return context.data<float>(left_) + (block.batch * group_stride_);
  }

  void round(const float* data, Range rows, const RoundedRows& rounded) const {
    const ProductShape& shape = gemm_.shape();
    std::array<int64_t, ProductTasks::kMostBlockRows> offsets;
    for (int64_t first = rows.begin; first < rows.end; first += std::ssize(offsets)) {
      const int64_t count = std::min(std::ssize(offsets), rows.end - first);
      shape.rows.offsets(first, count, offsets.data());
      auto* out = reinterpret_cast<uint16_t*>(rounded.pairs + rounded.offset_of(first));
      if (is_int16_) {
        for (int64_t i = 0; const DepthBlock& part : float_blocks_) {
          kernels_->round_to_int16({data, offsets.data(), count, part.segments.data(), std::ssize(part.segments),
                                    packed_.depth_factors + part.first, out + part.first, 2 * stride_,
                                    rounded.scales_from(i++, first)});
        }
        continue;
      }
      for (int64_t i = 0; i < count; ++i, out += 2 * stride_) {
        // An odd depth does not write this half of the last pair.
        out[(2 * pairs_) - 1] = 0;
        kernels_->round_row(data + offsets[i], shape.segments.data(), std::ssize(shape.segments), out);
      }
    }
  }

  void multiply(const Context& context, const ProductBlock& block, const RoundedRows& rounded) const {
    const int64_t channel = block.batch * gemm_.shape().columns;
    const FloatOperands operands{.left = rounded.pairs,
                                 .packed = packed_[block.batch],
                                 .out = context.data<float>(output_.result) + channel,
                                 .bias = output_.bias_from(context, channel),
                                 .residual = output_.residual_from(context, channel)};
    const FloatMultiplier floats{*kernels_,
                                 is_int16_ ? kernels_->multiply_int16 : kernels_->multiply_pairs,
                                 operands,
                                 pairs_,
                                 gemm_.shape().out_stride,
                                 output_.activation};
    gemm_.run_block(block, Multiplier{*this, context, block, rounded, floats});
  }

  bool lacks_scale(const RoundedRows& rounded, int64_t row) const {
    for (int64_t i = 0; i < std::ssize(float_blocks_); ++i) {
      if (std::isnan(*rounded.scales_from(i, row))) return true;
    }
    return false;
  }

  void multiply_unrounded(const Context& context, const ProductBlock& block, int64_t row,
                          const FloatOperands& operands) const {
    const ProductShape& shape = gemm_.shape();
    const Panels& panels = tasks().panels();
    const int64_t offset = shape.rows.offset(row);
    const float no_scale = NAN;
    for (int64_t panel = block.panels.begin; panel < block.panels.end; ++panel) {
      const int64_t column = panels.first_column(panel);
      const int64_t corner = (row * shape.out_stride) + column;
      kernels_->multiply_unrounded(
          {.left = data_of(context, block),
           .row_offsets = &offset,
           .rows = 1,
           .segments = shape.segments.data(),
           .segment_count = std::ssize(shape.segments),
           .right = reinterpret_cast<const float*>(operands.packed.elements) + (column * pairs_),
           .columns = panels.columns(panel),
           .out = operands.out + corner,
           .bias = operands.bias ? operands.bias + column : nullptr,
           .residual = operands.residual ? operands.residual + corner : nullptr,
           .clamp = output_.activation.clamp(),
           .row_scales = &no_scale,
           .column_scales = operands.packed.scales + column},
          packed_.depth_factors);
    }
  }

  const Kernels* kernels_;
  bool is_int16_;
  View left_;
  int64_t group_stride_;
  PackedMatrices packed_;
  int64_t pairs_;
  /// Between rounded rows.
  int64_t stride_;
  Gemm gemm_;
  /// The Gemm's blocks of the depth, in the data before it is rounded.
  std::vector<DepthBlock> float_blocks_;
  LayerOutput output_;
  std::optional<View> shared_;
};

}  // namespace

void add_pair_product(Builder& builder, const launch::Layer& layer, const LayerProduct& product,
                      const LayerOutput& output) {
  add_blocks(builder, product, product.in_pieces(output, Encoding::Int16), PairLayer(builder, layer, product, output));
}

}  // namespace tfgraft::native
