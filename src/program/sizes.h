#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <vector>

namespace tfgraft::native {

using Sizes = std::vector<int64_t>;

/// `declared` has -1 for a free size, and is nothing if the rank is free too.
inline bool fits(const std::optional<Sizes>& declared, const Sizes& sizes) {
  const auto allows = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
  return !declared || std::ranges::equal(*declared, sizes, allows);
}

/// Refuses a request as TensorFlow would. A malformed program is refused in the same way.
inline void require(bool condition, const char* complaint) {
  if (!condition) throw std::invalid_argument(complaint);
}
inline void require_well_formed(bool condition) { require(condition, "the stored program is malformed"); }

}  // namespace tfgraft::native
