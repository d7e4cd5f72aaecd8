// Joins calls that come at about the same time. It has no threads of its own: the first caller of a batch leads it,
// which is to wait for others, run the model, and hand each its rows.
//
//   x[2,8], x[1,8] and x[3,5] arrive. The first two run as x[3,8], and the third leads a batch of its own.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/server/core/gate.h"

namespace tfgraft::server {

struct BatchingOptions {
  int64_t most_rows = 1000;
  /// How long a batch that is not full waits for more rows.
  std::chrono::microseconds longest_wait{0};
  /// The rows that wait for one signature may fill this many batches.
  int64_t most_waiting_batches = 10;
  /// If given, a batch is padded to the next of these. They rise, and the last is `most_rows`.
  Sizes allowed_rows;
};

class Batcher {
 public:
  /// Each run of the model takes a turn at `runs`. `subject` names the model in the log.
  Batcher(Model& model, BatchingOptions options, Gate& runs, std::string subject);

  /// Gives what the model would give for this call alone, or throws what it would throw.
  Tensors run(const Call& call);

 private:
  /// Calls may share a batch if these are equal.
  struct Kind {
    const Signature* signature;
    std::vector<size_t> outputs;
    /// Those of each input, but for the first.
    std::vector<Sizes> other_sizes;

    auto operator<=>(const Kind&) const = default;
  };

  struct Batch {
    Kind kind;
    std::vector<const Call*> calls;
    std::vector<Clock::time_point> arrivals;
    int64_t rows = 0;
    /// When it stops waiting for more rows.
    Deadline due;
    bool is_open = true;
    bool is_done = false;
    /// For each call. Empty if the run failed.
    std::vector<Tensors> results;
    std::exception_ptr failure;
    std::condition_variable changed;
  };

  bool can_join(const Call& call);
  Tensors run_alone(const Call& call);
  std::shared_ptr<Batch> join(const Call& call);
  void close(Batch& batch);
  void lead(Batch& batch, std::unique_lock<std::mutex>& lock);
  std::vector<Tensors> run_joined(const Batch& batch);

  Model& model_;
  BatchingOptions options_;
  Gate& runs_;
  std::string subject_;
  std::atomic<bool> has_logged_sizes_ = false;
  std::atomic<bool> has_logged_rows_ = false;
  std::mutex mutex_;
  std::map<Kind, std::shared_ptr<Batch>> open_;
  std::map<const Signature*, int64_t> waiting_rows_;
};

}  // namespace tfgraft::server
