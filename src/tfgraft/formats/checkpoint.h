#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tfgraft/ir/tensor.h"

namespace tfgraft {

using Checkpoint = std::map<std::string, Tensor>;

/// Reads the index of the checkpoint `prefix`.index. Numeric tensors are read, and their checksums checked, on first
/// use. A tensor that was saved in slices comes back whole.
Checkpoint read_checkpoint(const std::filesystem::path& prefix);

/// Writes one shard, in which each tensor is aligned, so that the file can be mapped. TensorFlow can restore any slice
/// of a tensor that is stored whole.
void write_checkpoint(const std::filesystem::path& prefix, const Checkpoint& checkpoint);
/// Where each tensor starts in the shard that `write_checkpoint` wrote.
std::map<std::string, int64_t> offsets_in_checkpoint(const std::filesystem::path& prefix);

}  // namespace tfgraft
