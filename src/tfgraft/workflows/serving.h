#pragma once

// What `--for serving` asks of a model, and adds to it.

#include "tfgraft/check/examples.h"
#include "tfgraft/formats/warm_up.h"
#include "tfgraft/support/warn.h"

namespace tfgraft {

/// A node that runs only where XLA is on, or null.
const Node* find_node_needing_xla(const Model& model);

/// Throws BadInput if TensorFlow Serving, with no flags, could not run the model.
void require_servable(const Model& model, const Warn& warn);

/// A request for each sampled example that Serving can replay without harm. Warns of the others.
/// `written` are the model's signatures as its file has them.
std::vector<WarmUpRequest> warm_up_requests(const Model& model, const std::vector<Signature>& written,
                                            const std::vector<Example>& examples, const Warn& warn);

}  // namespace tfgraft
