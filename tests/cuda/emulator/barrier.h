// Hopper's barriers in shared memory, with the copies that they count.
#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "failure.h"

namespace tfgraft::emulator {

/// Its target is NaN from the moment that it starts.
class PendingCopy {
 public:
  /// `from` is null for zeros.
  PendingCopy(void* to, const void* from, int bytes) : to_(to), from_(from), bytes_(bytes) {
    std::memset(to, 0xff, bytes);
  }

  /// For bytes that will not last.
  void keep_source() { kept_.assign(static_cast<const char*>(from_), bytes_); }
  int bytes() const { return bytes_; }

  void land() const {
    if (from_) {
      std::memcpy(to_, kept_.empty() ? from_ : kept_.data(), bytes_);
    } else {
      std::memset(to_, 0, bytes_);
    }
  }

 private:
  void* to_;
  const void* from_;
  int bytes_;
  std::string kept_;
};

/// Its copies land only when a thread has awaited their phase.
class PhaseBarrier {
 public:
  explicit PhaseBarrier(int arrivals) : arrivals_(arrivals), missing_arrivals_(arrivals) {}

  void add_copy(PendingCopy copy) { copies_.push_back(std::move(copy)); }

  void add_counted_copy(PendingCopy copy) {
    missing_bytes_ -= copy.bytes();
    add_copy(std::move(copy));
    end_phase_if_complete();
  }

  void arrive(int announced_bytes) {
    expect(missing_arrivals_-- > 0, "a barrier has too many arrivals");
    missing_bytes_ += announced_bytes;
    end_phase_if_complete();
  }

  /// A GPU knows only whether a phase is odd.
  bool has_ended(int phase) {
    expect(phase == phase_ || phase == phase_ - 1,
           "a thread awaits a phase that is neither the present one nor the last");
    if (phase == phase_) return false;
    for (const PendingCopy& copy : ended_copies_) copy.land();
    ended_copies_.clear();
    return true;
  }

  bool has_copies() const { return !copies_.empty() || !ended_copies_.empty(); }

 private:
  void end_phase_if_complete() {
    if (missing_arrivals_ > 0 || missing_bytes_ != 0) return;
    expect(ended_copies_.empty(), "a phase ends before the copies of the last were awaited");
    ended_copies_.swap(copies_);
    missing_arrivals_ = arrivals_;
    ++phase_;
  }

  int arrivals_;
  int missing_arrivals_;
  int missing_bytes_ = 0;
  int phase_ = 0;
  std::vector<PendingCopy> copies_;
  std::vector<PendingCopy> ended_copies_;
};

}  // namespace tfgraft::emulator
