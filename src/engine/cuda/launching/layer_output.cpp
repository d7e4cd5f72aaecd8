#include "engine/cuda/launching/layer_output.h"

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/formula_source.h"

namespace tfgraft::native::cuda {

bool takes_layer(const launch::Layer& layer) {
  const auto& [x, kernel, bias, residual, result, activation, arithmetic, range_slot] = layer;
  const auto is_float = [](const std::optional<View>& view) { return !view || view->type == Type::Float32; };
  return !layer.integers() && !range_slot && is_float(x) && is_float(bias) && is_float(residual) && is_float(result) &&
         (activation.is_only_clamp() || has_source(activation.formula(), {Type::Float32}));
}

LayerOutput output_of(const launch::Layer& layer) {
  return {layer.result, layer.bias, layer.residual, layer.activation};
}

Kernel LayerOutput::kernel(const char* file, const std::string& opening) const {
  if (activation.is_only_clamp()) return {file, opening + "NoActivation>"};
  if (activation.gated() && activation.gated()->gate == GatedActivation::Gate::Normal) return {file, opening + "Gelu>"};
  return {file, opening + "Formula>", source_of_activation(activation.formula())};
}

bool LayerOutput::has_whole_runs(int64_t run) const {
  const auto is_whole = [&](const std::optional<View>& view) { return !view || cuda::has_whole_runs(*view, run); };
  return is_whole(result) && is_whole(bias) && is_whole(residual);
}

LayerEnd LayerOutput::end(const Addresses& at) const {
  const Clamp clamp = activation.clamp();
  return {at.of<float>(bias), at.of(residual), at.of(result), at.fault, clamp.low, clamp.high};
}

}  // namespace tfgraft::native::cuda
