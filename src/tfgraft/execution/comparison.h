#pragma once

#include <vector>

#include "tfgraft/ir/tensor.h"

namespace tfgraft {

/// For floats, max|actual - expected| / max|expected|, where NaNs and infinities must match. For other types, 0 or
/// infinity. Infinity if the shapes differ.
double relative_error(const Tensor& actual, const Tensor& expected);
/// The worst over all pairs.
double relative_error(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected);

/// Moves each float32 element to a neighbouring value, up or down. Zeros and other types stay.
Tensor nudged_by_one_ulp(const Tensor& tensor);

/// How many times the movement from a one-ulp nudge a result may be off. A backend rounds differently at every op,
/// and not only at the inputs.
constexpr double kUlpMovementsAllowed = 8;

}  // namespace tfgraft
