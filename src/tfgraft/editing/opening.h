#pragma once

#include "tfgraft/ir/model.h"
#include "tfgraft/support/warn.h"

namespace tfgraft {

/// Brings a model whose interface is selected into the form in which a person can edit it. Calls are inlined, each loop
/// and branch has bodies of its own, weights are constants, and signatures that compute the same share their nodes.
void open_for_editing(Model& model, const Warn& warn);

}  // namespace tfgraft
