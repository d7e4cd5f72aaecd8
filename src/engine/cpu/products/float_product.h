// Matrix products that sum in float32.
#pragma once

#include "engine/cpu/elementwise/activation_kernel.h"
#include "engine/cpu/products/gemm.h"
#include "engine/cpu/products/packing.h"

namespace tfgraft::native {

/// Of one of the batches.
struct FloatOperands {
  const float* left;
  /// A whole matrix. If it has no elements, `right` is packed on the way.
  NarrowPanel packed;
  MatrixView right;
  float* out;
  /// Either may be null.
  const float* bias;
  const float* residual;
};

/// The multiplier of a Gemm, for operands whose elements take 4 bytes.
struct FloatMultiplier {
  static constexpr int64_t kMostDepth = 512;

  const Kernels& kernels;
  /// `Kernels::multiply`, or one that multiplies pairs.
  void (*micro_kernel)(const PanelProduct&);
  FloatOperands operands;
  /// Of the packed weights.
  int64_t depth;
  int64_t out_stride;
  const ActivationKernel& activation;
  /// For int16: those of the tile's rows.
  const float* row_scales = nullptr;

  void prepare_left(std::span<int64_t> /*row_offsets*/) const {}
  void multiply(const GemmTile& tile) const;
  void finish(Range rows, Range columns) const;
};

class FloatProduct {
 public:
  FloatProduct(const Builder& builder, const ProductShape& shape, ActivationKernel activation = {})
      : kernels_(&builder.kernels()),
        gemm_(shape, shape.segments, FloatMultiplier::kMostDepth, *kernels_, builder.threads()),
        activation_(std::move(activation)) {}

  const ProductTasks& tasks() const { return gemm_.tasks(); }
  void run_block(const FloatOperands& operands, const ProductBlock& block) const {
    gemm_.run_block(block, FloatMultiplier{*kernels_, kernels_->multiply, operands, tasks().depth(),
                                           gemm_.shape().out_stride, activation_});
  }
  /// `operands_of` takes the number of a batch.
  void run(Workers threads, const auto& operands_of) const {
    tasks().run(threads, [&](const ProductBlock& block) { run_block(operands_of(block.batch), block); });
  }
  /// Some rows of one batch, on this thread.
  void run_rows(const FloatOperands& operands, Range rows) const {
    tasks().run_rows(0, rows, [&](const ProductBlock& block) { run_block(operands, block); });
  }

 private:
  const Kernels* kernels_;
  Gemm gemm_;
  ActivationKernel activation_;
};

}  // namespace tfgraft::native
