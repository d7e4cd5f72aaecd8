#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "runtime/server/core/model.h"

namespace tfgraft::server {

/// Lets a number of threads work at once. Others wait in the order of their arrival, in a queue of limited length.
class Gate {
 public:
  Gate(int64_t most_working, int64_t most_waiting) : free_(most_working), most_waiting_(most_waiting) {}

  class Turn {
   public:
    /// Waits for the turn. Throws CodedError if the queue is full, or the deadline passes.
    Turn(Gate& gate, Deadline deadline);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    Gate& gate_;
  };

 private:
  struct Waiter {
    std::condition_variable wake;
    bool has_turn = false;
  };

  std::mutex mutex_;
  int64_t free_;
  int64_t most_waiting_;
  std::list<Waiter*> waiters_;
};

}  // namespace tfgraft::server
