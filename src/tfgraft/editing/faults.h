#pragma once

#include <map>

#include "tfgraft/analysis/facts.h"

namespace tfgraft {

/// Messages, by a key that names the fault in the same way before and after edits.
using Faults = std::map<std::string, std::string>;

/// What no single edit can be refused for, since the next may mend it: shapes that do not fit, an input that a
/// signature needs and lacks, and a value that has left its TensorFlow 1 branch.
Faults find_faults(const Model& model, const ModelFacts& facts);

/// For a node that the facts find malformed.
std::string describe_misfit(const Node& node, const Facts& facts);

}  // namespace tfgraft
