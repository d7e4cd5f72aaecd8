#pragma once

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>

#include "runtime/server/core/model.h"

namespace tfgraft::server {

/// Lets a number of threads work at once. Others wait in the order of their arrival, in a queue of limited length.
/// A large request takes the places of several, so that those in work have about `most_bytes` at most.
class Gate {
 public:
  Gate(int64_t most_working, int64_t most_waiting, int64_t most_bytes = INT64_MAX)
      : places_(most_working),
        bytes_of_place_(std::max<int64_t>(most_bytes / most_working, 1)),
        free_(most_working),
        most_waiting_(most_waiting) {}

  class Turn {
   public:
    /// Waits for the turn. Throws CodedError if the queue is full, or the deadline passes.
    Turn(Gate& gate, Deadline deadline, int64_t bytes = 0);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    Gate& gate_;
    int64_t places_;
  };

 private:
  struct Waiter {
    int64_t places;
    std::condition_variable wake;
    bool has_turn = false;
  };

  void admit_waiters();

  int64_t places_;
  int64_t bytes_of_place_;
  std::mutex mutex_;
  int64_t free_;
  int64_t most_waiting_;
  std::list<Waiter*> waiters_;
};

}  // namespace tfgraft::server
