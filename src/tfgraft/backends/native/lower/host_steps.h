// The nodes that run as the engine's host ops, with their attrs as they are.
#pragma once

#include "program/steps.h"
#include "tfgraft/analysis/facts.h"

namespace tfgraft::lowering {

bool has_host_op(Symbol op);
/// Why the host op does not take this node's attrs, types or constants. Empty if it does.
std::string_view host_refusal(const Node& node, const Facts& facts);
/// With no inputs yet.
native::step::Host host_step_of(const Node& node);

}  // namespace tfgraft::lowering
