#include "runtime/server/core/gate.h"

#include "runtime/server/core/refusal.h"

namespace tfgraft::server {

Gate::Turn::Turn(Gate& gate, Deadline deadline) : gate_(gate) {
  std::unique_lock lock(gate.mutex_);
  if (gate.free_ > 0) {
    --gate.free_;
    return;
  }
  if (std::ssize(gate.waiters_) >= gate.most_waiting_)
    refuse(kUnavailable, "the server is busy, and its queue is full; see --max_queued_requests");
  Waiter waiter;
  const auto place = gate.waiters_.insert(gate.waiters_.end(), &waiter);
  if (waiter.wake.wait_until(lock, deadline, [&] { return waiter.has_turn; })) return;
  gate.waiters_.erase(place);
  refuse(Code::DeadlineExceeded, "the request ran out of time while it waited for its turn");
}

Gate::Turn::~Turn() {
  const std::scoped_lock lock(gate_.mutex_);
  if (gate_.waiters_.empty()) {
    ++gate_.free_;
    return;
  }
  gate_.waiters_.front()->has_turn = true;
  gate_.waiters_.front()->wake.notify_one();
  gate_.waiters_.pop_front();
}

}  // namespace tfgraft::server
