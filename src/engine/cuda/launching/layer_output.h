// What a layer does with its sums, as kernels/layer_end.cuh takes it.
#pragma once

#include <optional>
#include <string>

#include "engine/cuda/launching/builder.h"

namespace tfgraft::native::cuda {

/// Whether the layer is all floats, and kernels have its activation.
bool takes_layer(const launch::Layer& layer);

struct LayerOutput {
  /// A kernel whose last template argument is the activation. `opening` is its name up to there, such as "Kernel<1, ".
  Kernel kernel(const char* file, const std::string& opening) const;
  LayerEnd end(const Addresses& at) const;
  /// Without a residual it is the result's, so that more layers share a kernel.
  Type residual_type() const { return residual ? residual->type : result.type; }
  bool is_dense() const { return result.is_dense() && (!residual || residual->is_dense()); }
  /// Of the result, the bias and the residual.
  bool has_whole_runs(int64_t run) const;

  View result;
  std::optional<View> bias;
  /// Has the strides of the result.
  std::optional<View> residual;
  Activation activation;
};

LayerOutput output_of(const launch::Layer& layer);

}  // namespace tfgraft::native::cuda
