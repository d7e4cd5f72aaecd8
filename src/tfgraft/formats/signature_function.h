#pragma once

// The encoded parts of a signature whose inputs or outputs are no longer those of the source file.

#include "tfgraft/ir/model.h"

namespace tfgraft {

/// A dense input or output of a SavedModel's signature.
Port encoded_port(const std::string& key, const std::string& tensor, DType dtype, const Shape& shape);

/// What Python finds under `signatures`: it takes the inputs by keyword, and gives a dict. All ports must be dense.
SavedObject signature_function(const Signature& signature);

}  // namespace tfgraft
