#include "runtime/cluster_runner.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "engine/system/threads.h"

namespace tfgraft::runtime {
namespace {

constexpr size_t kMostExecutables = 64;
/// A call of more multiply-adds than this gains from more cores, whatever was measured on a smaller call.
constexpr double kMostWorkOfOneCore = 2e7;
/// A core does about 30 multiply-adds in the time that one weight takes to come from memory.
constexpr double kLeastWorkForEachWeight = 64;
/// Starting a chunk costs about a tenth of this many multiply-adds.
constexpr double kLeastWorkOfChunk = 2e6;

}  // namespace

ClusterRunner::ClusterRunner(std::unique_ptr<Program> program, Batching batching)
    : program_(std::move(program)), splitter_(*program_, std::move(batching)), executables_(kMostExecutables) {}

std::shared_ptr<Executable> ClusterRunner::executable_for(std::span<const Buffer> inputs, Mode mode) {
  const Specialization specialization = specialization_for(*program_, inputs, mode);
  if (auto known = executables_.find(specialization)) return std::move(*known);
  return executables_.find_or_build(specialization, [&] {
    std::shared_ptr<Executable> executable = program_->compile(specialization, splitter_.batching().threads);
    ++compilation_count;
    return executable;
  });
}

/// A cluster that takes one core for each call still takes all cores for a large call, if it is the only caller.
std::shared_ptr<Executable> ClusterRunner::executable_for_whole(std::span<const Buffer> inputs) {
  if (splitter_.batching().one_core) {
    std::shared_ptr<Executable> on_one_core = executable_for(inputs, Mode::Streams);
    const bool is_large = on_one_core->work().value_or(Work()).multiply_adds > kMostWorkOfOneCore;
    if (!is_large || native::ScopedCaller::count() > 1) return on_one_core;
  }
  return executable_for(inputs, Mode::Latency);
}

/// The stored rows of a chunk were chosen at one sequence length or image size. At a smaller one, each chunk would
/// fetch all the weights for too little work, so chunks get more rows.
int64_t ClusterRunner::chunk_rows_for(std::span<const Buffer> inputs, int64_t rows) {
  const Batching& batching = splitter_.batching();
  const int64_t stored = batching.chunk_rows;
  const bool is_cut = stored > 0 && batching.threads > 1 && rows / stored >= batching.threads;
  if (!is_cut || !batching.batch_sizes.empty()) return stored;
  std::vector<Buffer> chunk(inputs.begin(), inputs.end());
  for (size_t i = 0; i < chunk.size(); ++i) {
    if (batching.input_axes[i] >= 0) chunk[i].sizes[batching.input_axes[i]] = stored;
  }
  const std::optional<Work> work = executable_for(chunk, Mode::Streams)->work();
  if (!work) return stored;
  const double wanted = std::max(kLeastWorkForEachWeight * work->weights_fetched, kLeastWorkOfChunk);
  const double factor = std::ceil(wanted / std::max(work->multiply_adds, 1.0));
  // A power of two, so that a batch of the usual sizes is still cut evenly.
  return stored *
         static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min(factor, static_cast<double>(rows)))));
}

/// A GPU is quickest on a whole batch. But if the inputs take long to reach it, it had better start on the first rows
/// while the others travel.
int64_t ClusterRunner::chunks_for_gpu(std::span<const Buffer> inputs, int64_t rows) const {
  constexpr int64_t kMostChunks = 4;
  constexpr int64_t kLeastBytesOfChunk = int64_t{2} << 20;
  const Batching& batching = splitter_.batching();
  if (batching.threads == 1 || batching.one_core || !splitter_.cuts_in_place()) return 1;
  int64_t bytes_to_send = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t bytes = element_count(inputs[i].sizes) * static_cast<int64_t>(program_->inputs()[i].width);
    // Each chunk would send the whole of an input that has no rows.
    const int64_t gain = batching.input_axes[i] == 0 ? bytes : -kMostChunks * bytes;
    if (std::abs(gain) >= kLeastBytesOfChunk / kMostChunks && !program_->is_on_gpu(inputs[i])) bytes_to_send += gain;
  }
  return std::min({bytes_to_send / kLeastBytesOfChunk, kMostChunks, rows});
}

void ClusterRunner::run(std::span<const Buffer> inputs, const Allocate& allocate, native::CallScope& /*scope*/) {
  check_sizes(program_->inputs(), inputs);
  const native::ScopedCaller caller;
  const auto find = [this](std::span<const Buffer> chunk, Mode mode) { return executable_for(chunk, mode); };
  const int64_t rows = splitter_.rows_of(inputs).value_or(0);
  if (rows > 0 && program_->runs_on_gpu()) {
    if (const int64_t chunks = chunks_for_gpu(inputs, rows); chunks > 1)
      return splitter_.run_overlapped(inputs, chunks, find, allocate);
  } else if (rows > 0) {
    const std::vector<RowRange> ranges = splitter_.cut(rows, chunk_rows_for(inputs, rows));
    if (!is_one_unpadded_chunk(ranges)) {
      splitter_.run(inputs, ranges, find, allocate);
      return;
    }
  }
  run_whole(*executable_for_whole(inputs), inputs, allocate);
}

}  // namespace tfgraft::runtime
