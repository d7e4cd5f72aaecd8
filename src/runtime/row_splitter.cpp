#include "runtime/row_splitter.h"

#include <deque>
#include <stdexcept>

namespace tfgraft::runtime {
namespace {

/// A tensor seen as [outer, rows, bytes].
struct RowView {
  RowView(const Buffer& buffer, int64_t axis, size_t width)
      : data(buffer.data),
        outer(element_count({buffer.sizes.begin(), buffer.sizes.begin() + axis})),
        rows(buffer.sizes[axis]),
        bytes(element_count({buffer.sizes.begin() + axis + 1, buffer.sizes.end()}) * static_cast<int64_t>(width)) {}

  char* row(int64_t index, int64_t block = 0) const { return data + ((block * rows + index) * bytes); }
  void copy_rows(int64_t to, const RowView& source, int64_t from, int64_t count) const {
    for (int64_t block = 0; block < outer; ++block) std::copy_n(source.row(from, block), count * bytes, row(to, block));
  }

  char* data;
  int64_t outer;
  int64_t rows;
  int64_t bytes;
};

struct Chunk {
  Chunk(const RowRange& range, int64_t index)
      : begin(range.begin + (index * range.chunk_rows)),
        count(std::min(range.chunk_rows, range.end - begin)),
        padded(range.chunk_rows) {}

  Buffer add_scratch(const Sizes& sizes, size_t width) {
    return {sizes, scratch.emplace_back(element_count(sizes) * width).data()};
  }

  int64_t begin;
  int64_t count;
  int64_t padded;
  std::deque<std::vector<char>> scratch;
  /// An output has no data if the backend keeps it, and no sizes if it is written in place.
  std::vector<Buffer> outputs;
  /// The last member, so that the call ends before its buffers are freed.
  std::unique_ptr<Call> call;
};

int64_t chunks_in(const RowRange& range) {
  return std::max<int64_t>((range.end - range.begin + range.chunk_rows - 1) / range.chunk_rows, 1);
}

/// One request. A chunk that is contiguous in memory is read and written in place.
class SplitRun {
 public:
  SplitRun(const Program& program, const Batching& batching, std::span<const Buffer> inputs, int64_t rows,
           const Allocate& allocate)
      : program_(program),
        batching_(batching),
        inputs_(inputs),
        rows_(rows),
        allocate_(allocate),
        outputs_(program.outputs().size()) {}

  std::shared_ptr<Executable> executable_for(const RowRange& range, const FindExecutable& find) const {
    Chunk first(range, 0);
    return find(inputs_of(first), batching_.one_core || runs_side_by_side(range) ? Mode::Streams : Mode::Latency);
  }

  void run(const RowRange& range, Executable& executable) {
    if (runs_side_by_side(range)) return run_side_by_side(range, executable);
    for (int64_t index = 0; index < chunks_in(range); ++index) {
      Chunk chunk(range, index);
      bind(chunk, executable);
      chunk.call->run();
      gather(chunk);
    }
  }

  /// Each range is one chunk.
  void run_overlapped(const std::vector<RowRange>& ranges, const FindExecutable& find) {
    std::vector<std::shared_ptr<Executable>> executables;
    std::deque<Chunk> chunks;
    for (const RowRange& range : ranges) {
      Chunk& chunk = chunks.emplace_back(range, 0);
      bind(chunk, *executables.emplace_back(find(inputs_of(chunk), Mode::Latency)));
    }
    for (const Chunk& chunk : chunks) chunk.call->start();
    for (const Chunk& chunk : chunks) {
      chunk.call->wait();
      gather(chunk);
    }
  }

 private:
  bool runs_side_by_side(const RowRange& range) const {
    return !batching_.one_core && batching_.threads > 1 && chunks_in(range) >= batching_.threads;
  }

  void run_side_by_side(const RowRange& range, Executable& executable) {
    std::deque<Chunk> in_flight;
    const auto finish_oldest = [&] {
      in_flight.front().call->wait();
      gather(in_flight.front());
      in_flight.pop_front();
    };
    for (int64_t index = 0; index < chunks_in(range); ++index) {
      Chunk& chunk = in_flight.emplace_back(range, index);
      bind(chunk, executable);
      chunk.call->start();
      // Two chunks a stream, so that a stream never waits for this thread.
      if (std::ssize(in_flight) > 2 * batching_.threads) finish_oldest();
    }
    while (!in_flight.empty()) finish_oldest();
  }

  int64_t input_axis(size_t i) const { return batching_.input_axes[i]; }
  int64_t output_axis(size_t i) const { return batching_.output_axes[i]; }

  RowView whole_output(size_t i, Sizes sizes) {
    if (output_axis(i) >= std::ssize(sizes)) throw std::invalid_argument("an output lacks its batch axis");
    sizes[output_axis(i)] = rows_;
    if (outputs_[i].sizes.empty()) outputs_[i] = {sizes, allocate_(i, sizes)};
    if (outputs_[i].sizes != sizes) throw std::runtime_error("the chunks of a batch gave outputs of different shapes");
    return {outputs_[i], output_axis(i), program_.outputs()[i].width};
  }

  Buffer chunk_of_input(Chunk& chunk, size_t i) const {
    if (input_axis(i) < 0) return inputs_[i];
    Sizes sizes = inputs_[i].sizes;
    sizes[input_axis(i)] = chunk.padded;
    const size_t width = program_.inputs()[i].width;
    const RowView whole(inputs_[i], input_axis(i), width);
    if (whole.outer == 1 && chunk.count == chunk.padded) return {sizes, whole.row(chunk.begin)};
    Buffer copy = chunk.add_scratch(sizes, width);
    const RowView part(copy, input_axis(i), width);
    part.copy_rows(0, whole, chunk.begin, chunk.count);
    // Pad with a real row, since zeros might not be valid input.
    for (int64_t row = chunk.count; chunk.count > 0 && row < chunk.padded; ++row)
      part.copy_rows(row, whole, chunk.begin, 1);
    return copy;
  }

  std::vector<Buffer> inputs_of(Chunk& chunk) const {
    std::vector<Buffer> inputs;
    inputs.reserve(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) inputs.push_back(chunk_of_input(chunk, i));
    return inputs;
  }

  void bind(Chunk& chunk, Executable& executable) {
    chunk.call = executable.prepare(inputs_of(chunk));
    chunk.outputs.resize(outputs_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const TensorSpec& spec = executable.outputs()[i];
      if (!spec.is_fixed()) continue;
      const RowView whole = whole_output(i, *spec.sizes);
      if ((*spec.sizes)[output_axis(i)] != chunk.padded)
        throw std::runtime_error("an output does not have the rows of the inputs");
      const bool in_place = whole.outer == 1 && chunk.count == chunk.padded;
      chunk.outputs[i] = in_place ? Buffer{{}, whole.row(chunk.begin)} : chunk.add_scratch(*spec.sizes, spec.width);
      chunk.call->bind_output(i, chunk.outputs[i].data);
    }
  }

  void gather(const Chunk& chunk) {
    // A chunk with no rows holds only padding.
    if (chunk.count > 0) chunk.call->check_values();
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Buffer part = chunk.outputs[i].data ? chunk.outputs[i] : chunk.call->output(i);
      if (chunk.outputs[i].data && part.sizes.empty()) continue;
      const RowView whole = whole_output(i, part.sizes);
      if (part.sizes[output_axis(i)] != chunk.padded)
        throw std::runtime_error("an output does not have the rows of the inputs");
      whole.copy_rows(chunk.begin, {part, output_axis(i), program_.outputs()[i].width}, 0, chunk.count);
    }
  }

  const Program& program_;
  const Batching& batching_;
  std::span<const Buffer> inputs_;
  int64_t rows_;
  const Allocate& allocate_;
  std::vector<Buffer> outputs_;
};

bool axes_fit(const Batching& batching, const Program& program) {
  const auto fits = [](int64_t axis, const TensorSpec& spec) {
    return axis < 0 || (spec.sizes && axis < std::ssize(*spec.sizes));
  };
  return std::ranges::equal(batching.input_axes, program.inputs(), fits) &&
         batching.output_axes.size() == program.outputs().size() &&
         std::ranges::all_of(batching.output_axes, [](int64_t axis) { return axis >= 0; });
}

}  // namespace

RowSplitter::RowSplitter(const Program& program, Batching batching)
    : program_(program), batching_(std::move(batching)) {
  std::ranges::sort(batching_.batch_sizes);
  const bool sizes_fit =
      batching_.chunk_rows >= 0 && (batching_.batch_sizes.empty() || batching_.batch_sizes.front() > 0);
  if (!sizes_fit || (!batching_.input_axes.empty() && !axes_fit(batching_, program)))
    throw std::invalid_argument("the node's batch attrs do not fit its stored program");
  for (const size_t input : program.size_inputs()) {
    // Each chunk would have sizes of its own.
    if (!batching_.input_axes.empty() && batching_.input_axes[input] >= 0) batching_.input_axes.clear();
  }
}

std::optional<int64_t> RowSplitter::rows_of(std::span<const Buffer> inputs) const {
  std::optional<int64_t> rows;
  for (size_t i = 0; i < batching_.input_axes.size(); ++i) {
    if (batching_.input_axes[i] < 0) continue;
    const int64_t own = inputs[i].sizes[batching_.input_axes[i]];
    if (rows.value_or(own) != own) return std::nullopt;
    rows = own;
  }
  return rows;
}

std::vector<RowRange> RowSplitter::cut(int64_t rows, int64_t chunk_rows) const {
  const Sizes& sizes = batching_.batch_sizes;
  int64_t chunk = chunk_rows;
  int64_t bulk = 0;
  int64_t last = 0;
  if (!sizes.empty()) {
    chunk = sizes.back();
    bulk = rows / chunk * chunk;
    last = *std::ranges::lower_bound(sizes, rows - bulk);
    if (last == chunk) return {{0, rows, chunk}};
  } else {
    const int threads = batching_.threads;
    if (chunk > 0 && threads > 1) bulk = rows / chunk / threads * chunk * threads;
    last = rows - bulk;
  }
  std::vector<RowRange> ranges;
  if (bulk > 0) ranges.push_back({0, bulk, chunk});
  if (bulk < rows) ranges.push_back({bulk, rows, last});
  return ranges;
}

bool RowSplitter::run(std::span<const Buffer> inputs, const std::vector<RowRange>& ranges, const FindExecutable& find,
                      const Allocate& allocate) const {
  SplitRun request(program_, batching_, inputs, ranges.back().end, allocate);
  std::vector<std::shared_ptr<Executable>> executables;
  for (const RowRange& range : ranges) {
    executables.push_back(request.executable_for(range, find));
    if (!executables.back()) return false;
  }
  for (size_t i = 0; i < ranges.size(); ++i) request.run(ranges[i], *executables[i]);
  return true;
}

bool RowSplitter::cuts_in_place() const {
  const auto is_first_or_none = [](int64_t axis) { return axis <= 0; };
  return std::ranges::all_of(batching_.input_axes, is_first_or_none) &&
         std::ranges::all_of(batching_.output_axes, is_first_or_none);
}

void RowSplitter::run_overlapped(std::span<const Buffer> inputs, int64_t chunks, const FindExecutable& find,
                                 const Allocate& allocate) const {
  const int64_t rows = rows_of(inputs).value();
  std::vector<RowRange> ranges;
  for (int64_t i = 0; i < chunks; ++i) {
    const int64_t begin = rows * i / chunks;
    const int64_t end = rows * (i + 1) / chunks;
    ranges.push_back({begin, end, end - begin});
  }
  SplitRun(program_, batching_, inputs, rows, allocate).run_overlapped(ranges, find);
}

}  // namespace tfgraft::runtime
