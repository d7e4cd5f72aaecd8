#pragma once

#include "tfgraft/ir/model.h"

namespace tfgraft {

/// Where the main graph reads a whole variable only to take some rows of it, as Keras 3 does in an Embedding and in its
/// optimisers, makes it read just those rows. Returns whether anything changed.
bool read_only_needed_rows(Model& model);

}  // namespace tfgraft
