#include "runtime/server/core/gate.h"

#include "runtime/server/core/refusal.h"

namespace tfgraft::server {

Gate::Turn::Turn(Gate& gate, Deadline deadline, int64_t bytes)
    : gate_(gate), places_(std::min((bytes / gate.bytes_of_place_) + 1, gate.places_)) {
  std::unique_lock lock(gate.mutex_);
  if (gate.waiters_.empty() && gate.free_ >= places_) {
    gate.free_ -= places_;
    return;
  }
  if (std::ssize(gate.waiters_) >= gate.most_waiting_)
    refuse(Code::Unavailable, "the server is busy, and its queue is full; see --max_queued_requests");
  Waiter waiter{places_};
  const auto place = gate.waiters_.insert(gate.waiters_.end(), &waiter);
  if (waiter.wake.wait_until(lock, deadline, [&] { return waiter.has_turn; })) return;
  gate.waiters_.erase(place);
  gate.admit_waiters();
  refuse(Code::DeadlineExceeded, "the request ran out of time while it waited for its turn");
}

Gate::Turn::~Turn() {
  const std::scoped_lock lock(gate_.mutex_);
  gate_.free_ += places_;
  gate_.admit_waiters();
}

void Gate::admit_waiters() {
  for (; !waiters_.empty() && waiters_.front()->places <= free_; waiters_.pop_front()) {
    free_ -= waiters_.front()->places;
    waiters_.front()->has_turn = true;
    waiters_.front()->wake.notify_one();
  }
}

}  // namespace tfgraft::server
