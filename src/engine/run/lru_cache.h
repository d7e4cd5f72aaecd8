#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

namespace tfgraft {

/// Keeps the most recently used values, and builds each once however many threads ask for it.
template <class Key, class Value>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  /// Waits if the value is being built. Nothing if there is none, or if building it failed.
  std::optional<Value> find(const Key& key) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Slot> slot = touch(key);
    lock.unlock();
    if (!slot) return std::nullopt;
    const std::scoped_lock built(slot->mutex);
    return slot->value;
  }

  /// If `build` throws, nothing is evicted, and only this caller gets the exception. A caller that was waiting runs
  /// its own `build`.
  template <class Build>
  Value find_or_build(const Key& key, Build&& build) {
    const std::shared_ptr<Slot> slot = find_or_add(key, std::make_shared<Slot>());
    const std::scoped_lock building(slot->mutex);
    if (slot->value) return *slot->value;
    try {
      slot->value = build();
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      slots_.remove({key, slot});
      throw;
    }
    // Add the slot again, since another caller's failure may have removed it.
    find_or_add(key, slot);
    evict();
    return *slot->value;
  }

  /// Counts a miss, and says whether the key deserves a place: there is room, or the key has missed `misses` times.
  /// Without this limit, traffic that cycles through more keys than fit would build on every call.
  bool admits(const Key& key, int misses) {
    constexpr size_t kMostCountedKeys = 1024;
    const std::scoped_lock lock(mutex_);
    if (slots_.size() < capacity_) return true;
    if (misses_.size() >= kMostCountedKeys) misses_.clear();
    if (++misses_[key] < misses) return false;
    misses_.erase(key);
    return true;
  }

 private:
  struct Slot {
    std::mutex mutex;
    std::optional<Value> value;
  };
  using Slots = std::list<std::pair<Key, std::shared_ptr<Slot>>>;

  std::shared_ptr<Slot> find_or_add(const Key& key, std::shared_ptr<Slot> fresh) {
    const std::scoped_lock lock(mutex_);
    if (std::shared_ptr<Slot> slot = touch(key)) return slot;
    return slots_.emplace_front(key, std::move(fresh)).second;
  }

  void evict() {
    // The evicted value is freed after the lock is released, since freeing can take a while.
    Slots evicted;
    const std::scoped_lock lock(mutex_);
    if (slots_.size() > capacity_) evicted.splice(evicted.end(), slots_, std::prev(slots_.end()));
  }

  std::shared_ptr<Slot> touch(const Key& key) {
    const auto found = std::ranges::find(slots_, key, &Slots::value_type::first);
    if (found == slots_.end()) return nullptr;
    slots_.splice(slots_.begin(), slots_, found);
    return found->second;
  }

  size_t capacity_;
  std::mutex mutex_;
  /// The most recently used comes first.
  Slots slots_;
  std::map<Key, int> misses_;
};

}  // namespace tfgraft
