#include "runtime/native/packed_weights.h"

#include <algorithm>

namespace tfgraft::native {

const char* PackedWeights::find_or_pack_bytes(const void* constant, const Sizes& form, int64_t bytes,
                                              const std::function<void(char*)>& pack) {
  const std::scoped_lock lock(mutex_);
  const char*& packed = packed_[{constant, form}];
  if (packed) return packed;
  bytes = aligned(bytes);
  if (blocks_.empty() || used_of_last_ + bytes > blocks_.back().size()) {
    blocks_.emplace_back(std::max(bytes, expected_bytes_));
    used_of_last_ = 0;
  }
  char* const place = blocks_.back().data() + used_of_last_;
  pack(place);
  used_of_last_ += bytes;
  packed = place;
  return packed;
}

}  // namespace tfgraft::native
