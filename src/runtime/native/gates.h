// What the recurrent steps share.
#pragma once

#include "runtime/native/product.h"

namespace tfgraft::native {

/// A product with a part of some constant weights.
class GateProduct {
 public:
  /// `matrix` walks through that part as [depth, columns].
  GateProduct(Planner& planner, const Tensor& weights, const Layout& matrix, int64_t rows, int64_t out_stride)
      : packed_(pack_constant(planner, weights,
                              {joined({{1, 1}, matrix.sizes}), joined({{0, 0}, matrix.strides}), matrix.start})[0]),
        plan_(planner, {.rows = {{rows}, {matrix.sizes[0]}},
                        .segments = {{0, matrix.sizes[0]}},
                        .columns = matrix.sizes[1],
                        .out_stride = out_stride}) {}

  void run(int threads, const float* left, float* out, const float* bias, const float* residual) const {
    plan_.run(threads, [&](int64_t) {
      return ProductPlan::Operands{.left = left, .packed = packed_, .out = out, .bias = bias, .residual = residual};
    });
  }

 private:
  NarrowPanel packed_;
  ProductPlan plan_;
};

/// Arithmetic on one row of one gate.
class GateMath {
 public:
  GateMath(const Kernels& kernels, int64_t units) : kernels_(&kernels), units_(units) {}

  void operator()(float* out, Operation operation, const float* a, const float* b = nullptr) const {
    const std::array<Operand, 2> operands{{{a}, {b}}};
    kernels_->elementwise(operation, Type::Float32, Type::Float32)(operands.data(), out, units_);
  }

 private:
  const Kernels* kernels_;
  int64_t units_;
};

/// A gate costs about as much as copying this many bytes.
constexpr int64_t kGateCost = 16;

}  // namespace tfgraft::native
