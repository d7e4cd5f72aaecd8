// What a draft's inner values show when it runs.
#pragma once

#include "tfgraft/backends/native/quantize/trial_engine.h"
#include "tfgraft/backends/native/quantize/weight_uses.h"

namespace tfgraft::lowering {

/// One calibration for each use. Null stands for a layer that needs none.
std::vector<LayerCalibration> observe_layers(const Draft& draft, const std::vector<const WeightUse*>& uses,
                                             const std::vector<TrialEngine::Tensors>& batches, TrialEngine& engine);

/// For each batch, the draft's outputs. If an arg-max, a top-k or a non-maximum suppression picks among scores, those
/// scores take the place of what is picked. In a loop they are its first ones, since later ones follow from the picks.
std::vector<TrialEngine::Tensors> smooth_outputs(const Draft& draft, const std::vector<TrialEngine::Tensors>& batches,
                                                 TrialEngine& engine);

}  // namespace tfgraft::lowering
