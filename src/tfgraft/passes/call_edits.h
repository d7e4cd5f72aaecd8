#pragma once

#include "tfgraft/analysis/calls.h"

namespace tfgraft {

/// Gives a call site these operands, and outputs to match the results of its bodies. `kept` says which of its old
/// outputs are still there, if not all are.
void reconnect_call(Graph& graph, Node& node, const CallSite& site, const Values& operands,
                    const std::vector<bool>& kept = {});

}  // namespace tfgraft
