// Rows of different lengths, as splits: [0, 2, 2, 3] gives row 0 two values, row 1 none and row 2 one.
#pragma once

#include "engine/host/tensors.h"

namespace tfgraft::native {

/// The row and the column of each value, as a sparse tensor holds them.
HostTensor sparse_indices_of(const Sizes& splits);
int64_t longest_row_of(const Sizes& splits);
/// The indices, the values and the dense shape.
HostTensors sparse_tensor_of(const Sizes& splits, HostTensor values);

/// Throws std::invalid_argument unless the tensor is a vector that rises from 0 to `count`.
Sizes checked_splits(const HostTensor& splits, int64_t count);

}  // namespace tfgraft::native
