#pragma once

#include "tfgraft/precision/layers/model_layers.h"

namespace tfgraft {

/// How much faster the clusters that have layers would run with --precision int16, if the budget let every layer take
/// it. Nothing if no layer could, or if the weights are too large to copy for a mere hint.
std::optional<double> estimate_int16_speedup(const Model& model, const Selection& clusters, Trials& trials);

}  // namespace tfgraft
