#pragma once

#include <chrono>
#include <forward_list>
#include <memory>
#include <mutex>
#include <optional>

#include "engine/size_limits.h"
#include "program/errors.h"
#include "program/type.h"

namespace tfgraft::native {

/// What lasts as long as one request: its deadline, and the bytes of the strings that it makes. The host keeps this
/// until it has copied the outputs.
class CallScope {
 public:
  using Clock = std::chrono::steady_clock;

  explicit CallScope(std::optional<Clock::time_point> deadline = std::nullopt) : deadline_(deadline) {}

  /// Throws CodedError once the deadline has passed.
  void check_deadline() const {
    if (deadline_ && Clock::now() > *deadline_) throw CodedError(Code::DeadlineExceeded, "the call ran out of time");
  }

  /// Room for the bytes of strings. Any thread may ask. None is freed before the call ends, even in a loop.
  char* allocate(size_t bytes) {
    constexpr size_t kBlockBytes = size_t{16} << 10;
    const std::scoped_lock lock(mutex_);
    if (bytes > room_) {
      kCallTextLimit.check(held_ += static_cast<int64_t>(std::max(bytes, kBlockBytes)));
      room_ = std::max(bytes, kBlockBytes);
      next_ = blocks_.emplace_front(std::make_unique_for_overwrite<char[]>(room_)).get();
    }
    room_ -= bytes;
    next_ += bytes;
    return next_ - bytes;
  }

  Text keep(std::string_view bytes) {
    char* copy = allocate(bytes.size());
    bytes.copy(copy, bytes.size());
    return {copy, bytes.size()};
  }

 private:
  std::optional<Clock::time_point> deadline_;
  std::mutex mutex_;
  std::forward_list<std::unique_ptr<char[]>> blocks_;
  char* next_ = nullptr;
  size_t room_ = 0;
  int64_t held_ = 0;
};

}  // namespace tfgraft::native
