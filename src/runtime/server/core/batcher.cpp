#include "runtime/server/core/batcher.h"

#include <algorithm>

#include "runtime/buffer.h"
#include "runtime/server/core/metrics.h"
#include "runtime/server/core/text.h"

namespace tfgraft::server {
namespace {

int64_t first_size(const Tensor& tensor) { return tensor.sizes.empty() ? 0 : tensor.sizes.front(); }
int64_t rows_of(const Call& call) { return call.inputs.empty() ? 0 : first_size(call.inputs.front()); }

}  // namespace

Batcher::Batcher(Model& model, BatchingOptions options, Gate& runs, std::string subject)
    : model_(model), options_(std::move(options)), runs_(runs), subject_(std::move(subject)) {}

bool Batcher::can_join(const Call& call) {
  if (!call.signature.has_independent_rows) return false;
  const int64_t rows = rows_of(call);
  const auto is_as_proved = [&](const Tensor& input, const Port& port) {
    return first_size(input) == rows && runtime::fits(port.proved_sizes, input.sizes);
  };
  if (rows == 0 || !std::ranges::equal(call.inputs, call.signature.inputs, is_as_proved)) {
    if (!has_logged_sizes_.exchange(true))
      log("{}: a request runs singly if it has no rows, or its inputs differ in their first size or from their "
          "declared shapes",
          subject_);
    return false;
  }
  if (rows > options_.most_rows && !has_logged_rows_.exchange(true))
    log("{}: a request runs singly if it has more than the {} rows of a batch", subject_, options_.most_rows);
  return rows <= options_.most_rows;
}

Tensors Batcher::run_alone(const Call& call) {
  const Gate::Turn turn(runs_, call.deadline);
  return model_.run(call);
}

Tensors Batcher::run(const Call& call) {
  if (!can_join(call)) return run_alone(call);
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Batch> batch = join(call);
  const size_t place = batch->calls.size() - 1;
  if (place == 0) lead(*batch, lock);
  batch->changed.wait(lock, [&] { return batch->is_done; });
  lock.unlock();
  if (!batch->failure) return std::move(batch->results[place]);
  if (batch->calls.size() == 1) std::rethrow_exception(batch->failure);
  // Any call could be the one at fault.
  return run_alone(call);
}

std::shared_ptr<Batcher::Batch> Batcher::join(const Call& call) {
  const int64_t rows = rows_of(call);
  int64_t& waiting = waiting_rows_[&call.signature];
  if ((waiting + rows - 1) / options_.most_rows >= options_.most_waiting_batches)
    refuse(Code::Unavailable, "the queue of batches is full; see max_enqueued_batches");

  Kind kind{&call.signature, call.outputs};
  for (const Tensor& input : call.inputs) kind.other_sizes.emplace_back(input.sizes.begin() + 1, input.sizes.end());
  const auto found = open_.find(kind);
  std::shared_ptr<Batch> batch = found == open_.end() ? nullptr : found->second;
  if (batch && batch->rows + rows > options_.most_rows) close(*batch);
  if (!batch || !batch->is_open) {
    batch = std::make_shared<Batch>();
    batch->kind = kind;
    batch->due = Clock::now() + options_.longest_wait;
    open_[kind] = batch;
  }
  // A call waits for others no more than half of the time that it has left.
  if (const Deadline own = Clock::now() + ((call.deadline - Clock::now()) / 2); own < batch->due) {
    batch->due = own;
    batch->changed.notify_all();
  }
  batch->calls.push_back(&call);
  batch->arrivals.push_back(Clock::now());
  batch->rows += rows;
  waiting += rows;
  if (batch->rows == options_.most_rows) close(*batch);
  return batch;
}

void Batcher::close(Batch& batch) {
  if (!batch.is_open) return;
  batch.is_open = false;
  open_.erase(batch.kind);
  batch.changed.notify_all();
}

void Batcher::lead(Batch& batch, std::unique_lock<std::mutex>& lock) {
  while (batch.is_open && Clock::now() < batch.due) batch.changed.wait_until(lock, Deadline(batch.due));
  const Deadline deadline = batch.calls.front()->deadline;
  lock.unlock();
  // The batch stays open until its turn, so batches grow with the load.
  std::optional<Gate::Turn> turn;
  try {
    turn.emplace(runs_, deadline);
  } catch (const std::exception&) {
    batch.failure = std::current_exception();
  }
  lock.lock();
  close(batch);
  waiting_rows_[batch.kind.signature] -= batch.rows;
  lock.unlock();
  try {
    if (turn) batch.results = run_joined(batch);
  } catch (const std::exception&) {
    batch.failure = std::current_exception();
  }
  turn.reset();
  lock.lock();
  batch.is_done = true;
  batch.changed.notify_all();
}

std::vector<Tensors> Batcher::run_joined(const Batch& batch) {
  metrics().batches.record({});
  for (const Clock::time_point arrival : batch.arrivals)
    metrics().queuing_latency.record_microseconds_since(arrival, {});
  const auto allowed = std::ranges::lower_bound(options_.allowed_rows, batch.rows);
  const int64_t rows = allowed == options_.allowed_rows.end() ? batch.rows : *allowed;

  const Call& first = *batch.calls.front();
  Call joined{first.signature, {}, first.outputs, std::ranges::max(batch.calls, {}, &Call::deadline)->deadline};
  for (size_t i = 0; i < first.inputs.size(); ++i) {
    Tensor& input = joined.inputs.emplace_back(first.inputs[i].without_rows());
    for (const Call* call : batch.calls) input.append_rows(call->inputs[i], 0, rows_of(*call));
    // A real row is as good a request as any, which zeros might not be.
    while (input.sizes.front() < rows) input.append_rows(first.inputs[i], 0, 1);
  }

  std::vector<Tensors> results(batch.calls.size());
  for (const Tensor& output : model_.run(joined)) {
    if (output.sizes.empty() || output.sizes.front() % rows != 0)
      refuse(Code::Internal, "an output does not have the rows of its batch");
    // A row of the inputs may make several of an output.
    const int64_t each = output.sizes.front() / rows;
    int64_t begin = 0;
    for (size_t i = 0; i < batch.calls.size(); ++i) {
      const int64_t end = begin + (each * rows_of(*batch.calls[i]));
      results[i].emplace_back(output.without_rows()).append_rows(output, begin, end);
      begin = end;
    }
  }
  return results;
}

}  // namespace tfgraft::server
