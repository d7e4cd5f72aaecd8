#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "runtime/native/memory.h"
#include "runtime/native/tensor.h"

namespace tfgraft::native {

/// A program's weights as its kernels read them. Each is made when a plan first needs it, and serves all plans.
class PackedWeights {
 public:
  /// About as much is set aside at once, so that it can lie in huge pages.
  explicit PackedWeights(int64_t expected_bytes) : expected_bytes_(expected_bytes) {}

  /// `form` tells apart the ways in which one constant is packed. `pack` writes `count` elements.
  template <class Element, class Pack>
  const Element* find_or_pack(const void* constant, const Sizes& form, int64_t count, const Pack& pack) {
    return reinterpret_cast<const Element*>(find_or_pack_bytes(
        constant, form, count * sizeof(Element), [&](char* out) { pack(reinterpret_cast<Element*>(out)); }));
  }

 private:
  const char* find_or_pack_bytes(const void* constant, const Sizes& form, int64_t bytes,
                                 const std::function<void(char*)>& pack);

  int64_t expected_bytes_;
  std::mutex mutex_;
  std::map<std::pair<const void*, Sizes>, const char*> packed_;
  std::vector<Memory> blocks_;
  int64_t used_of_last_ = 0;
};

}  // namespace tfgraft::native
