// Dense layers, and products of two tensors.
#include "engine/cpu/launching.h"
#include "engine/cpu/products/float_product.h"
#include "engine/cpu/products/layer_product.h"

namespace tfgraft::native {

namespace {

/// A panel would leave all lanes but one idle, so the lanes run along the sum.
void add_product_of_one_column(const launch::Product& product, Builder& builder) {
  const int64_t depth = product.kernel.sizes[0];
  const float* weights = builder.constant_floats(product.kernel);
  const LayerOutput output(product, builder.kernels());
  const auto run_rows = [=, x = product.x, &kernels = builder.kernels()](const Context& context, Range rows) {
    const int64_t count = rows.end - rows.begin;
    float* out = context.data<float>(output.result) + rows.begin;
    kernels.dot_rows(context.data<float>(x) + (rows.begin * depth), depth, count, weights, depth, out);
    const float* bias = output.bias_from(context, 0);
    const float* residual = output.residual_from(context, rows.begin);
    const Clamp clamp = output.activation.clamp();
    for (int64_t i = 0; i < count; ++i)
      out[i] = std::min(std::max(out[i] + (bias ? *bias : 0) + (residual ? residual[i] : 0), clamp.low), clamp.high);
    output.activation.apply(out, 1, count, count);
  };
  builder.add({.result = product.result,
               .pieces = product.x.sizes[0],
               .sources = {{product.x.buffer, reads_own(depth)}},
               .run = run_rows});
}

/// The left operand is one row, and the columns of the right one lie along the sum, as a decoder's keys do.
void add_products_of_one_row(const launch::BatchProduct& product, Builder& builder) {
  const int rank = product.result.rank();
  const int64_t depth = product.left.sizes.back();
  const int64_t columns = product.result.sizes.back();
  const std::array starts{product.left.axes(0, rank - 2), product.right.axes(0, rank - 2),
                          product.result.axes(0, rank - 2)};
  builder.add([=, &kernels = builder.kernels()](const Context& context) {
    const auto multiply = [&](int64_t begin, int64_t end) {
      for (int64_t done = begin; done < end;) {
        const int64_t batch = done / columns;
        const int64_t first = done % columns;
        const int64_t count = std::min(end - done, columns - first);
        const int64_t stride = product.right.strides.back();
        kernels.dot_rows(context.origin<float>(product.right) + starts[1].offset(batch) + (first * stride), stride,
                         count, context.origin<float>(product.left) + starts[0].offset(batch), depth,
                         context.origin<float>(product.result) + starts[2].offset(batch) + first);
        done += count;
      }
    };
    parallel_ranges(context.threads, product.result.count(), depth, multiply);
  });
}

/// Null unless the product should hand its result to the next launch band by band.
const launch::SelectTop* selection_to_fuse(const launch::Product& product, const Builder& builder) {
  const Launch* reader = builder.next_if_only_reader(product.result);
  const auto* select = reader ? std::get_if<launch::SelectTop>(&reader->kind) : nullptr;
  const bool takes_whole_rows =
      select && select->x.buffer == product.result.buffer && select->x.sizes == product.result.sizes;
  // A residual would be read with the band's stride.
  return takes_whole_rows && !product.residual && is_worth_selecting_by_bands(*select, builder) ? select : nullptr;
}

}  // namespace

void add_actions(const launch::Product& product, Builder& builder) {
  const int64_t depth = product.kernel.sizes[0];
  const int64_t columns = product.kernel.sizes[1];
  builder.count_weights({depth, columns});
  if (columns == 1 && depth >= kMostLanes && std::holds_alternative<FloatArithmetic>(product.arithmetic))
    return add_product_of_one_column(product, builder);
  const launch::SelectTop* selection = selection_to_fuse(product, builder);
  launch::Layer layer = product;
  if (selection) {
    builder.absorb_next_launch(product.result);
    layer.result = product.result.with(Layout::dense({product.x.sizes[0], kBandStride}));
  }
  add_layer_product(builder, layer,
                    {.left = product.x,
                     .shape = {.rows = {{product.x.sizes[0]}, {depth}},
                               .segments = {{0, depth}},
                               .columns = columns,
                               .out_stride = layer.result.sizes.back()},
                     .weights = as_one_matrix(product.kernel),
                     .rows_of_piece = 1,
                     .reads = reads_own(depth),
                     .is_dense = true,
                     .selection = selection},
                    LayerOutput(layer, builder.kernels()));
}

/// The right operand is packed on the way, so it may have any strides.
void add_actions(const launch::BatchProduct& product, Builder& builder) {
  const int rank = product.result.rank();
  const int64_t rows = product.left.sizes[rank - 2];
  const int64_t depth = product.left.sizes[rank - 1];
  if (rows == 1 && depth >= kMostLanes && product.right.strides[rank - 2] == 1)
    return add_products_of_one_row(product, builder);
  const std::array starts{product.left.axes(0, rank - 2), product.right.axes(0, rank - 2),
                          product.result.axes(0, rank - 2)};
  const auto gemm =
      std::make_shared<const FloatProduct>(builder, ProductShape{.batches = starts[0].count(),
                                                                 .rows = {{rows}, {product.left.strides[rank - 2]}},
                                                                 .segments = {{0, depth}},
                                                                 .columns = product.result.sizes.back(),
                                                                 .out_stride = product.result.strides[rank - 2]});
  const auto operands_of = [=](const Context& context, int64_t batch) {
    const Sizes& strides = product.right.strides;
    return FloatOperands{
        .left = context.origin<float>(product.left) + starts[0].offset(batch),
        .right = {context.origin<float>(product.right) + starts[1].offset(batch), strides[rank - 2], strides[rank - 1]},
        .out = context.origin<float>(product.result) + starts[2].offset(batch)};
  };
  const auto run_whole = [=](const Context& context) {
    gemm->run(context.threads, [&](int64_t batch) { return operands_of(context, batch); });
  };
  const auto run_batches = [=](const Context& context, Range batches) {
    for (int64_t batch = batches.begin; batch < batches.end; ++batch)
      gemm->run_rows(operands_of(context, batch), {0, rows});
  };
  builder.add(run_whole, {.result = product.result,
                          .pieces = starts[0].count(),
                          .sources = {{product.left.buffer, reads_own(rows * depth)}},
                          .run = run_batches,
                          .is_contiguous = product.result.is_dense()});
}

}  // namespace tfgraft::native
