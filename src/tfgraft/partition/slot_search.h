#pragma once

#include "tfgraft/ir/model.h"
#include "tfgraft/rewrite/graph_editor.h"

namespace tfgraft {

/// Keras divides the rows of a gradient by d = Sqrt(slot + epsilon) with
///
///   If(any of d is 0 or NaN, then: also divide the zeros of those other rows, else: rows / Gather(d, ids))
///
/// which reads the whole slot. A slot is a sum of squares, so the first branch is taken only once a NaN has reached the
/// slot, and with it the weights. This leaves the second branch. Returns false for any other node.
bool keep_plain_division(Model& model, GraphEditor& editor, Node& branch);

}  // namespace tfgraft
