#pragma once

#include <string>

#include "tfgraft/ir/model.h"

namespace tfgraft {

/// Why running the signature on slices of all its inputs along axis 0, and joining the outputs, may not equal running
/// the whole. Empty if it always does.
std::string judge_signature(const Model& model, const Signature& signature);

}  // namespace tfgraft
