#pragma once

#include "tfgraft/analysis/calls.h"

namespace tfgraft {

/// Gives a call site these operands, and outputs to match the results of its bodies.
void reconnect_call(Graph& graph, Node& node, const CallSite& site, const Values& operands);

}  // namespace tfgraft
