#include "engine/cpu/products/float_product.h"
#include "engine/cpu/products/layer_product.h"

namespace tfgraft::native {
namespace {

/// (x * factors) W is x (factors * W), and leaves W narrow.
View times_depth_factors(Builder& builder, const View& x, const float* factors, int64_t depth) {
  const View result = builder.allocate(Type::Float32, x.sizes);
  const auto multiply = [=](const Context& context, Range rows) {
    const float* in = context.data<float>(x);
    auto* out = context.data<float>(result);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t i = 0; i < depth; ++i) out[(row * depth) + i] = in[(row * depth) + i] * factors[i];
    }
  };
  builder.add(
      {.result = result, .pieces = x.count() / depth, .sources = {{x.buffer, reads_own(depth)}}, .run = multiply});
  return result;
}

class FloatLayer {
 public:
  FloatLayer(const Builder& builder, const LayerProduct& product, PackedMatrices packed, LayerOutput output)
      : product_(builder, product.shape, output.activation),
        left_(product.left),
        group_stride_(product.group_stride),
        packed_(packed),
        output_(std::move(output)) {}

  const ProductTasks& tasks() const { return product_.tasks(); }

  void run_block(const Context& context, const ProductBlock& block) const {
    const int64_t channel = block.batch * tasks().shape().columns;
    product_.run_block({.left = context.data<float>(left_) + (block.batch * group_stride_),
                        .packed = packed_[block.batch],
                        .out = context.data<float>(output_.result) + channel,
                        .bias = output_.bias_from(context, channel),
                        .residual = output_.residual_from(context, channel)},
                       block);
  }

 private:
  FloatProduct product_;
  View left_;
  int64_t group_stride_;
  PackedMatrices packed_;
  LayerOutput output_;
};

}  // namespace

void add_float_product(Builder& builder, const launch::Layer& layer, LayerProduct product, const LayerOutput& output) {
  const PackedMatrices packed = pack_constant(builder, layer.kernel, product.weights, product.is_dense);
  if (packed.depth_factors)
    product.left = times_depth_factors(builder, product.left, packed.depth_factors, product.shape.segments[0].length);
  add_blocks(builder, product, product.in_pieces(output, packed.encoding),
             FloatLayer(builder, product, packed, output));
}

}  // namespace tfgraft::native
