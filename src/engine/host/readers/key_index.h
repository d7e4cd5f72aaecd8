#pragma once

#include <farmhash.h>

#include <bit>
#include <span>

#include "program/sizes.h"
#include "program/type.h"

namespace tfgraft::native {

inline uint64_t fingerprint_of(Text text) { return util::Fingerprint64(text.size == 0 ? "" : text.data, text.size); }

/// Finds the position of a key in a fixed list of strings or integers: a hash table with linear probing.
template <class Key>
class KeyIndex {
 public:
  static constexpr int32_t kMissing = -1;

  /// The keys must outlive this. Of equal keys, the first is found.
  explicit KeyIndex(std::span<const Key> keys) : keys_(keys) {
    require(keys.size() < INT32_MAX, "a table has too many keys");
    slots_.resize(std::bit_ceil((2 * keys.size()) + 1));
    for (int32_t position = 0; const Key key : keys) {
      const uint64_t hash = hash_of(key);
      Slot& slot = slots_[slot_of(key, hash)];
      if (slot.position == kMissing) slot = {static_cast<uint32_t>(hash), position};
      ++position;
    }
  }

  int32_t find(Key key) const { return slots_[slot_of(key, hash_of(key))].position; }

 private:
  struct Slot {
    /// The low half of the hash, which spares a look at most other keys.
    uint32_t tag = 0;
    int32_t position = kMissing;
  };

  static uint64_t hash_of(Text key) { return fingerprint_of(key); }
  static uint64_t hash_of(int64_t key) { return util::Fingerprint(static_cast<uint64_t>(key)); }
  static bool are_equal(Text a, Text b) { return a.view() == b.view(); }
  static bool are_equal(int64_t a, int64_t b) { return a == b; }

  /// The slot that holds the key, or else the empty one where it belongs.
  size_t slot_of(Key key, uint64_t hash) const {
    const size_t mask = slots_.size() - 1;
    for (size_t i = (hash >> 32) & mask;; i = (i + 1) & mask) {
      const Slot slot = slots_[i];
      if (slot.position == kMissing) return i;
      if (slot.tag == static_cast<uint32_t>(hash) && are_equal(keys_[slot.position], key)) return i;
    }
  }

  std::span<const Key> keys_;
  std::vector<Slot> slots_;
};

}  // namespace tfgraft::native
