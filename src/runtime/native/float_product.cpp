#include "runtime/native/layer_product.h"
#include "runtime/native/product.h"

namespace tfgraft::native {

void add_float_product(Planner& planner, const LayerProduct& product, const LayerOutput& output) {
  const PackedMatrices packed = pack_constant(planner, planner.stored(1), product.weights);
  const auto plan = std::make_shared<const ProductPlan>(planner, product.shape, output.activation);
  const auto operands_of = [packed, output, left = product.left, stride = product.group_stride,
                            columns = product.shape.columns](const Frame& frame, int64_t group) {
    return ProductPlan::Operands{.left = frame.data<float>(left) + (group * stride),
                                 .packed = packed[group],
                                 .out = frame.data<float>(output.result) + (group * columns),
                                 .bias = output.bias_from(frame, group * columns),
                                 .residual = output.residual_from(frame, group * columns)};
  };
  Piecewise piecewise = product.in_pieces(output, width_of(packed.encoding));
  piecewise.run = [=, groups = product.shape.batches, rows = product.rows_of_piece](const Frame& frame, Range pieces) {
    for (int64_t group = 0; group < groups; ++group)
      plan->run_rows(operands_of(frame, group), {pieces.begin * rows, pieces.end * rows});
  };
  planner.add(
      [=](const Frame& frame) { plan->run(frame.threads, [&](int64_t group) { return operands_of(frame, group); }); },
      std::move(piecewise));
}

}  // namespace tfgraft::native
