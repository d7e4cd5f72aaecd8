#pragma once

#include <string>

#include "tfgraft/ir/model.h"

namespace tfgraft {

/// Why running the signature on slices of all its inputs along axis 0, and joining the outputs, may not equal running
/// the whole. Empty if it always does.
std::string judge_signature(const Model& model, const Signature& signature);
/// The shape that this judgement takes a dense input of the graph to have. It says nothing of a request with another.
Shape assumed_shape(const Graph& graph, const Port& input);

}  // namespace tfgraft
