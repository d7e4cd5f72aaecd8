// Runs a batch as chunks of rows, for any backend.
#pragma once

#include "engine/system/threads.h"
#include "runtime/program.h"

namespace tfgraft::runtime {

/// How a cluster is spread over the cores. The compiler has proved that splitting its rows changes no answer.
struct Batching {
  /// -1 for an input that is passed whole. Both lists are empty if the cluster cannot be split.
  Sizes input_axes;
  Sizes output_axes;
  /// If given, the only numbers of rows that are ever compiled.
  Sizes batch_sizes;
  /// Without `batch_sizes`, a batch with this many rows for every core is cut into chunks of this many. 0 for never.
  int64_t chunk_rows = 0;
  /// Each call takes one core, and calls from several threads run side by side.
  bool one_core = false;
  int threads = native::thread_count();

  bool operator==(const Batching&) const = default;
};

/// Rows [begin, end) run as chunks of `chunk_rows` each, of which the last is padded.
struct RowRange {
  int64_t begin;
  int64_t end;
  int64_t chunk_rows;

  bool operator==(const RowRange&) const = default;
};

/// Whether the cut leaves the request as it is, so that the request can run whole.
inline bool is_one_unpadded_chunk(const std::vector<RowRange>& ranges) {
  return ranges.size() == 1 && ranges.front().chunk_rows == ranges.front().end;
}

/// Gives the executable for the inputs of one chunk, or null if there is none.
using FindExecutable = std::function<std::shared_ptr<Executable>(std::span<const Buffer> inputs, Mode mode)>;

class RowSplitter {
 public:
  /// Throws std::invalid_argument if the batching does not fit the program, which must outlive the splitter.
  RowSplitter(const Program& program, Batching batching);

  const Batching& batching() const { return batching_; }
  /// Nothing if the cluster cannot be split, or if the inputs disagree, as they may when one broadcasts.
  std::optional<int64_t> rows_of(std::span<const Buffer> inputs) const;
  /// With chunks of 4 rows on 2 threads, 19 rows are {0, 16, 4} and {16, 19, 3}. With batch sizes 2 and 8, 9 rows are
  /// {0, 8, 8} and {8, 9, 2}. There must be at least one row.
  std::vector<RowRange> cut(int64_t rows, int64_t chunk_rows) const;
  /// False, with nothing written, if a chunk has no executable.
  bool run(std::span<const Buffer> inputs, const std::vector<RowRange>& ranges, const FindExecutable& find,
           const Allocate& allocate) const;
  /// Whether every chunk of a request is contiguous, so that the splitter never touches a tensor's memory.
  bool cuts_in_place() const;
  /// Starts so many nearly equal chunks at once, each free to use all threads. It takes a program that cuts in place,
  /// and at least as many rows as chunks.
  void run_overlapped(std::span<const Buffer> inputs, int64_t chunks, const FindExecutable& find,
                      const Allocate& allocate) const;

 private:
  const Program& program_;
  Batching batching_;
};

}  // namespace tfgraft::runtime
