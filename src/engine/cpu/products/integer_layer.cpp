// A layer that multiplies bytes into exact sums of 32 bits.
#include <cstring>

#include "engine/cpu/products/gemm.h"
#include "engine/cpu/products/layer_product.h"
#include "engine/cpu/products/packing.h"

namespace tfgraft::native {
namespace {

std::vector<Segment> cut_to_length(const std::vector<Segment>& segments, int64_t length) {
  std::vector<Segment> parts;
  for (const Segment& segment : segments) {
    require(length > 0 && segment.length > 0 && segment.length % length == 0,
            "the depth does not divide into segments");
    for (int64_t done = 0; done < segment.length; done += length) parts.push_back({segment.offset + done, length});
  }
  require(!parts.empty(), "a product of integers has no depth");
  return parts;
}

/// Quantises each row or image of the left operand over its own range, and has the product read those bytes. Each is
/// followed by its RowScale, so that a chain has one tensor to hold. Returns the bytes from one to the next.
int64_t quantize_each_row(Builder& builder, std::span<const float> factors, LayerProduct& product) {
  const int64_t count = product.shape.rows.sizes.front();
  const int64_t length = product.shape.rows.strides.front();
  require(factors.empty() || std::ssize(factors) == length, "the weights' factors are not as long as a row");
  const int64_t stride = (divide_up(length, kQuad) * kQuad) + static_cast<int64_t>(sizeof(RowScale));
  const View bytes = builder.allocate(Type::UInt8, {count, stride});
  const auto quantize = [=, floats = product.left, kernels = &builder.kernels()](const Context& context, Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      uint8_t* out = context.data<uint8_t>(bytes) + (row * stride);
      const RowScale scale = kernels->quantize_row(context.data<float>(floats) + (row * length),
                                                   factors.empty() ? nullptr : factors.data(), out, length);
      std::memcpy(out + stride - sizeof scale, &scale, sizeof scale);
    }
  };
  builder.add(
      {.result = bytes, .pieces = count, .sources = {{product.left.buffer, reads_own(length)}}, .run = quantize});

  const int64_t pieces_each = count_of(product.shape.rows.sizes) / product.rows_of_piece / count;
  product.left = bytes;
  product.shape.rows.strides.front() = stride;
  product.reads = [=](Range pieces) {
    return Range{pieces.begin / pieces_each * stride, divide_up(pieces.end, pieces_each) * stride};
  };
  return stride;
}

class IntegerLayer {
 public:
  /// `scaled_row_bytes` is 0 unless each row has a scale of its own.
  IntegerLayer(const Builder& builder, const LayerProduct& product, const PackedIntegers& packed,
               int64_t scaled_row_bytes, Quantization input, LayerOutput output)
      : kernels_(&builder.kernels()),
        // The sums stay in registers, so the depth is never cut.
        gemm_(product.shape, product.shape.segments, kMostIntegerDepth, *kernels_, builder.threads()),
        left_(product.left),
        group_stride_(product.group_stride),
        packed_(packed),
        scaled_row_bytes_(scaled_row_bytes),
        input_(input),
        output_(std::move(output)) {}

  const ProductTasks& tasks() const { return gemm_.tasks(); }
  void run_block(const Context& context, const ProductBlock& block) const {
    gemm_.run_block(block, Multiplier(*this, context, block.batch));
  }

 private:
  class Multiplier {
   public:
    Multiplier(const IntegerLayer& layer, const Context& context, int64_t group)
        : layer_(layer),
          context_(context),
          group_(group),
          left_(context.data<uint8_t>(layer.left_)),
          seen_(layer.output_.no_extremes()) {}

    void prepare_left(std::span<const int64_t> row_offsets) {
      const int64_t stride = layer_.scaled_row_bytes_;
      for (size_t i = 0; stride > 0 && i < row_offsets.size(); ++i) {
        const int64_t end = ((row_offsets[i] / stride) + 1) * stride;
        std::memcpy(&row_scales_[i], left_ + (end - sizeof(RowScale)), sizeof(RowScale));
      }
    }

    void multiply(const GemmTile& tile) {
      const PackedIntegers& packed = layer_.packed_;
      layer_.kernels_->multiply_integers(
          {.left = left_ + (group_ * layer_.group_stride_),
           .row_offsets = tile.row_offsets,
           .row_scales = layer_.scaled_row_bytes_ > 0 ? row_scales_.data() : nullptr,
           .rows = tile.rows.end - tile.rows.begin,
           .segments = tile.depth.segments.data(),
           .segment_count = std::ssize(tile.depth.segments),
           .right = packed.elements + (((group_ * packed.padded_columns) + tile.first_column) * packed.padded_depth),
           .columns = tile.columns,
           .sum_length = packed.sum_length,
           .result = result_from(tile.rows.begin, tile.first_column)});
    }

    void finish(Range rows, Range columns) {
      layer_.output_.finish(context_, result_from(rows.begin, columns.begin), rows.end - rows.begin,
                            columns.end - columns.begin);
    }

   private:
    IntegerResult result_from(int64_t row, int64_t column) {
      const PackedIntegers& packed = layer_.packed_;
      IntegerResult result =
          layer_.output_.integer_result(context_, row, (group_ * layer_.gemm_.shape().columns) + column, seen_);
      result.scales = packed.scales + (group_ * packed.padded_columns) + column;
      result.weight_sums = packed.weight_sums + (group_ * packed.padded_columns) + column;
      result.input = layer_.input_;
      return result;
    }

    const IntegerLayer& layer_;
    const Context& context_;
    int64_t group_;
    const uint8_t* left_;
    Extremes seen_;
    std::array<RowScale, ProductTasks::kMostBlockRows> row_scales_;
  };

  const Kernels* kernels_;
  Gemm gemm_;
  View left_;
  int64_t group_stride_;
  PackedIntegers packed_;
  int64_t scaled_row_bytes_;
  Quantization input_;
  LayerOutput output_;
};

}  // namespace

void add_integer_product(Builder& builder, const launch::Layer& layer, LayerProduct product,
                         const LayerOutput& output) {
  const IntegerArithmetic& integers = *layer.integers();
  product.shape.segments = cut_to_length(product.shape.segments, integers.segment_length);
  const PackedIntegers packed = pack_integers(builder, layer.kernel, product.weights, integers.segment_length);
  const int64_t scaled_row_bytes =
      integers.data ? 0 : quantize_each_row(builder, builder.narrow(layer.kernel)->depth_factors(), product);
  add_blocks(builder, product, product.in_pieces(output, Encoding::Int8),
             IntegerLayer(builder, product, packed, scaled_row_bytes, integers.data.value_or(Quantization()), output));
}

}  // namespace tfgraft::native
