#pragma once

#include <optional>

#include "tfgraft/rewrite/pass.h"

namespace tfgraft {

constexpr bool is_sixteen_bit_float(DType type) { return type == DType::F16 || type == DType::BF16; }

/// The coarsest 16-bit type in which a convolution or matrix product of the model computes, if any does.
std::optional<DType> sixteen_bit_layer_type(const Model& model);

/// A constant of floats in another float type. A value that is stored once and repeated stays so.
Tensor with_float_type(const Tensor& tensor, DType to);

/// Makes a model with 16-bit layers, such as one with a Keras mixed policy, compute in float32.
int widen_layers(Model& model, Refusals& refusals);

}  // namespace tfgraft
