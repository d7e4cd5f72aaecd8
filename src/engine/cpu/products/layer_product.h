// The product of a dense layer or a direct convolution, in float32, bfloat16 or integers.
#pragma once

#include "engine/cpu/products/layer_output.h"
#include "engine/cpu/products/product_tasks.h"
#include "engine/cpu/selection/select_top.h"

namespace tfgraft::native {

struct LayerProduct {
  View left;
  /// Its batches are the groups of a convolution. Its rows start with the first axis of the data.
  ProductShape shape;
  /// Between the starts of the groups in `left`.
  int64_t group_stride;
  /// The walk through the layer's kernel, as `pack_constant` takes it.
  Layout weights;
  /// For a chain, a piece is this many rows.
  int64_t rows_of_piece;
  Piecewise::Reads reads;

  /// The rows of `left` follow each other, and do not overlap.
  bool is_dense = false;
  /// Null unless a top-k takes the result band by band.
  const launch::SelectTop* selection = nullptr;

  /// Describes how to split this layer by rows. The caller sets `run`.
  Piecewise in_pieces(const LayerOutput& output, Encoding encoding) const {
    return {.result = output.result,
            .pieces = count_of(shape.rows.sizes) / rows_of_piece,
            .sources = {{left.buffer, reads}},
            .least_pieces = divide_up(ProductTasks::kFewestRowsAtOnce, rows_of_piece),
            .weight_bytes = encoded_bytes(count_of(weights.sizes), encoding)};
  }
};

/// Adds the action of a layer that has its `tasks()`, and a `run_block(context, block)` for each of their blocks.
/// It may have a `run(context)` that is faster for all of them.
template <class Layer>
void add_blocks(Builder& builder, const LayerProduct& product, Piecewise piecewise, Layer planned) {
  const auto layer = std::make_shared<const Layer>(std::move(planned));
  if (product.selection) {
    const auto make_scores = [layer](const Context& context, const ProductBlock& block) {
      layer->run_block(context, block);
    };
    return add_selection_by_bands(builder, *product.selection, layer->tasks().panels(), make_scores);
  }
  piecewise.run = [layer, rows = product.rows_of_piece](const Context& context, Range pieces) {
    for (int64_t group = 0; group < layer->tasks().shape().batches; ++group) {
      layer->tasks().run_rows(group, {pieces.begin * rows, pieces.end * rows},
                              [&](const ProductBlock& block) { layer->run_block(context, block); });
    }
  };
  const auto run_whole = [layer](const Context& context) {
    if constexpr (requires { layer->run(context); }) {
      layer->run(context);
    } else {
      layer->tasks().run(context.threads, [&](const ProductBlock& block) { layer->run_block(context, block); });
    }
  };
  builder.add(run_whole, std::move(piecewise));
}

inline bool multiplies_bfloat16(const launch::Layer& layer, const Kernels& kernels) {
  return std::holds_alternative<BFloat16Arithmetic>(layer.arithmetic) && kernels.multiply_pairs;
}

inline bool multiplies_int16(const launch::Layer& layer) {
  return std::holds_alternative<Int16Arithmetic>(layer.arithmetic);
}

void add_float_product(Builder& builder, const launch::Layer& layer, LayerProduct product, const LayerOutput& output);
/// For bfloat16 and int16.
void add_pair_product(Builder& builder, const launch::Layer& layer, const LayerProduct& product,
                      const LayerOutput& output);
void add_integer_product(Builder& builder, const launch::Layer& layer, LayerProduct product, const LayerOutput& output);

inline void add_layer_product(Builder& builder, const launch::Layer& layer, const LayerProduct& product,
                              const LayerOutput& output) {
  if (layer.integers()) return add_integer_product(builder, layer, product, output);
  if (multiplies_int16(layer) || multiplies_bfloat16(layer, builder.kernels()))
    return add_pair_product(builder, layer, product, output);
  add_float_product(builder, layer, product, output);
}

}  // namespace tfgraft::native
