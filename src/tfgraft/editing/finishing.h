#pragma once

#include "tfgraft/editing/faults.h"
#include "tfgraft/support/warn.h"

namespace tfgraft {

/// Makes an edited model fit for the passes and for writing: removes what no output needs, and declares anew the shapes
/// that edits may have changed. Throws BadInput for a fault, unless the model had it before the edits.
void finish_edits(Model& model, const Faults& tolerated, const Warn& warn);

}  // namespace tfgraft
