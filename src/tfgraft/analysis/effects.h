#pragma once

#include "tfgraft/ir/model.h"
#include "tfgraft/ops/op.h"

namespace tfgraft {

/// The effects of the op, of the references it reads, and of all it runs.
Effects effects_of(const Model& model, const Node& node);

}  // namespace tfgraft
