#include "runtime/engine.h"

#include <algorithm>
#include <deque>

#include "runtime/float_mode.h"
#include "runtime/stored_form.h"
#include "runtime/threads.h"

namespace tfgraft::runtime {
namespace {

/// Fixed sizes run up to twice as fast, but each compiled form holds its own copy of the weights.
constexpr size_t kMostFixedForms = 6;

std::string to_string(const Sizes& sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : ",") + (size < 0 ? "?" : std::to_string(size));
  return '[' + text + ']';
}

bool all_finite(const Buffer& buffer) {
  constexpr uint32_t kExponent = 0x7f800000;
  constexpr uint32_t kExponentStep = 0x00800000;
  // Adding one to an exponent of all ones carries into the sign bit.
  uint32_t carries = 0;
  for (const uint32_t bits : std::span(reinterpret_cast<const uint32_t*>(buffer.data), element_count(buffer.sizes))) {
    carries |= (bits & kExponent) + kExponentStep;
  }
  return carries >> 31U == 0;
}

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

}  // namespace

/// Runs one batch as chunks. A chunk that is one stretch of memory is read and written in place.
class Engine::Splitter {
 public:
  Splitter(Engine& engine, std::span<const Buffer> inputs, int64_t rows, bool guarded, const Allocate& allocate)
      : engine_(engine),
        inputs_(inputs),
        rows_(rows),
        guarded_(guarded),
        allocate_(allocate),
        outputs_(engine.outputs_.size()) {}

  void run(const Stretch& stretch) {
    const int64_t chunks = std::max<int64_t>((stretch.end - stretch.begin + stretch.padded - 1) / stretch.padded, 1);
    const bool one_core = engine_.batching_.one_core;
    const bool side_by_side = !one_core && thread_count() > 1 && chunks >= thread_count();
    Key key{.guarded = guarded_, .mode = one_core || side_by_side ? Mode::Streams : Mode::Latency};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      key.sizes.push_back(inputs_[i].sizes);
      if (input_axis(i) >= 0) key.sizes[i][input_axis(i)] = stretch.padded;
    }
    const std::shared_ptr<Executable> executable = engine_.executable_for(key);
    // Two chunks a stream, so that a stream never waits for this thread.
    const size_t most_in_flight = side_by_side ? 2 * thread_count() : 0;
    std::deque<Chunk> in_flight;
    for (int64_t index = 0; index < chunks; ++index) {
      const int64_t begin = stretch.begin + (index * stretch.padded);
      Chunk& chunk = in_flight.emplace_back(begin, std::min(stretch.padded, stretch.end - begin), stretch.padded);
      bind(chunk, *executable, key.sizes);
      most_in_flight == 0 ? chunk.call->run() : chunk.call->start();
      while (in_flight.size() > (index + 1 == chunks ? 0 : most_in_flight)) {
        if (most_in_flight > 0) in_flight.front().call->wait();
        gather(in_flight.front());
        in_flight.pop_front();
      }
    }
  }

 private:
  struct Chunk {
    Chunk(int64_t begin, int64_t count, int64_t padded) : begin(begin), count(count), padded(padded) {}

    int64_t begin;
    int64_t count;
    int64_t padded;
    std::deque<std::vector<char>> scratch;
    /// No data where the backend keeps the output, and no sizes where it is written in place.
    std::vector<Buffer> outputs;
    std::optional<Executable::Call> call;
  };

  int64_t input_axis(size_t i) const { return engine_.batching_.input_axes[i]; }
  int64_t output_axis(size_t i) const { return engine_.batching_.output_axes[i]; }

  static Buffer scratch(Chunk& chunk, const Sizes& sizes, size_t width) {
    return {sizes, chunk.scratch.emplace_back(element_count(sizes) * width).data()};
  }

  RowView whole_output(size_t i, Sizes sizes) {
    if (output_axis(i) >= std::ssize(sizes)) throw std::invalid_argument("an output lacks its batch axis");
    sizes[output_axis(i)] = rows_;
    if (outputs_[i].sizes.empty()) outputs_[i] = {sizes, allocate_(i, sizes)};
    if (outputs_[i].sizes != sizes) throw std::runtime_error("the chunks of a batch gave outputs of different shapes");
    return {outputs_[i], output_axis(i), engine_.outputs_[i].width};
  }

  Buffer chunk_of_input(Chunk& chunk, size_t i, const Sizes& sizes) const {
    if (input_axis(i) < 0) return inputs_[i];
    const size_t width = engine_.inputs_[i].width;
    const RowView whole(inputs_[i], input_axis(i), width);
    if (whole.outer == 1 && chunk.count == chunk.padded) return {sizes, whole.row(chunk.begin)};
    Buffer copy = scratch(chunk, sizes, width);
    const RowView part(copy, input_axis(i), width);
    part.copy_rows(0, whole, chunk.begin, chunk.count);
    // A real row is valid input, which zeros might not be.
    for (int64_t row = chunk.count; chunk.count > 0 && row < chunk.padded; ++row)
      part.copy_rows(row, whole, chunk.begin, 1);
    return copy;
  }

  void bind(Chunk& chunk, Executable& executable, const std::vector<Sizes>& sizes) {
    std::vector<Buffer> inputs;
    inputs.reserve(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) inputs.push_back(chunk_of_input(chunk, i, sizes[i]));
    chunk.call.emplace(executable, inputs);
    chunk.outputs.resize(outputs_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Port& port = executable.outputs()[i];
      if (!port.is_fixed()) continue;
      const RowView whole = whole_output(i, *port.sizes);
      if ((*port.sizes)[output_axis(i)] != chunk.padded)
        throw std::runtime_error("an output does not have the rows of the inputs");
      const bool in_place = whole.outer == 1 && chunk.count == chunk.padded;
      chunk.outputs[i] = in_place ? Buffer{{}, whole.row(chunk.begin)} : scratch(chunk, *port.sizes, port.width);
      chunk.call->bind_output(i, chunk.outputs[i].data);
    }
  }

  void gather(const Chunk& chunk) {
    if (chunk.count > 0) engine_.check_fault(*chunk.call);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Buffer part = chunk.outputs[i].data ? chunk.outputs[i] : chunk.call->output(i);
      if (chunk.outputs[i].data && part.sizes.empty()) continue;
      const RowView whole = whole_output(i, part.sizes);
      if (part.sizes[output_axis(i)] != chunk.padded)
        throw std::runtime_error("an output does not have the rows of the inputs");
      whole.copy_rows(chunk.begin, {part, output_axis(i), engine_.outputs_[i].width}, 0, chunk.count);
    }
  }

  Engine& engine_;
  std::span<const Buffer> inputs_;
  int64_t rows_;
  bool guarded_;
  const Allocate& allocate_;
  std::vector<Buffer> outputs_;
};

Engine::Engine(std::string_view program, const std::vector<std::string_view>& weights, Batching batching)
    : batching_(std::move(batching)) {
  const std::vector<std::string_view> sections = stored_form::unpack(program);
  if (sections.size() != stored_form::kSectionCount) throw std::invalid_argument("the stored program is malformed");
  fast_ir_ = sections[stored_form::kFastIr];
  guarded_ir_ = sections[stored_form::kGuardedIr];
  fault_ = sections[stored_form::kFault];
  std::vector<std::string_view> parts = weights;
  parts.push_back(sections[stored_form::kSmallConstants]);
  int64_t size = stored_form::aligned(1);
  for (const std::string_view part : parts) size += stored_form::aligned(std::ssize(part));
  weight_memory_.reset(static_cast<char*>(std::aligned_alloc(stored_form::aligned(1), size)));
  if (!weight_memory_) throw std::bad_alloc();
  weights_ = {weight_memory_.get(), static_cast<size_t>(size)};
  for (char* next = weights_.data(); const std::string_view part : parts) {
    part.copy(next, part.size());
    next += stored_form::aligned(std::ssize(part));
  }

  try {
    const ScopedFloatMode float_mode;
    const Network network(fast_ir_, weights_);
    inputs_ = network.inputs();
    outputs_ = network.outputs();
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        std::string("this OpenVINO cannot read the stored cluster; run `tfgraft compile` on the model again. ") +
        error.what());
  }
  if (!fault_.empty() && (outputs_.empty() || outputs_.back().sizes != Sizes{1}))
    throw std::invalid_argument("the stored program is malformed");
  if (!fault_.empty()) outputs_.pop_back();
  std::ranges::sort(batching_.batch_sizes);
  const auto fits = [](int64_t axis, const Port& port) {
    return axis < 0 || (port.sizes && axis < std::ssize(*port.sizes));
  };
  const bool axes_fit = std::ranges::equal(batching_.input_axes, inputs_, fits) &&
                        batching_.output_axes.size() == outputs_.size() &&
                        std::ranges::all_of(batching_.output_axes, [](int64_t axis) { return axis >= 0; });
  if ((!batching_.input_axes.empty() && !axes_fit) || batching_.chunk_rows < 0 ||
      (!batching_.batch_sizes.empty() && batching_.batch_sizes.front() <= 0)) {
    throw std::invalid_argument("the node's batch attrs do not fit its stored program");
  }
}

void Engine::check_sizes(std::span<const Buffer> inputs) const {
  if (inputs.size() != inputs_.size()) throw std::invalid_argument("the node's inputs do not fit its stored program");
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& wanted = inputs_[i].sizes;
    if (!wanted ||
        std::ranges::equal(*wanted, inputs[i].sizes, [](int64_t own, int64_t size) { return own < 0 || own == size; }))
      continue;
    throw std::invalid_argument("input " + std::to_string(i) + " has the shape " + to_string(inputs[i].sizes) +
                                ", but must be " + to_string(*wanted));
  }
}

bool Engine::needs_guards(std::span<const Buffer> inputs) const {
  for (size_t i = 0; i < inputs.size() && !guarded_ir_.empty(); ++i) {
    if (element_count(inputs[i].sizes) == 0 || (inputs_[i].type == F32 && !all_finite(inputs[i]))) return true;
  }
  return false;
}

/// Nothing if the inputs disagree, as they may when one broadcasts against another.
std::optional<int64_t> Engine::rows_of(std::span<const Buffer> inputs) const {
  std::optional<int64_t> rows;
  for (size_t i = 0; i < batching_.input_axes.size(); ++i) {
    if (batching_.input_axes[i] < 0) continue;
    const int64_t own = inputs[i].sizes[batching_.input_axes[i]];
    if (rows.value_or(own) != own) return std::nullopt;
    rows = own;
  }
  return rows;
}

std::vector<Engine::Stretch> Engine::plan(int64_t rows) const {
  const Sizes& sizes = batching_.batch_sizes;
  // No rows are run as one padded chunk, which tells the other sizes of the outputs.
  if (rows == 0) return {{0, 0, sizes.empty() ? 1 : sizes.front()}};
  int64_t chunk = batching_.chunk_rows;
  int64_t bulk = 0;
  int64_t last = 0;
  if (!sizes.empty()) {
    chunk = sizes.back();
    bulk = rows / chunk * chunk;
    last = *std::ranges::lower_bound(sizes, rows - bulk);
    if (last == chunk) return {{0, rows, chunk}};
  } else {
    if (chunk > 0 && thread_count() > 1) bulk = rows / chunk / thread_count() * chunk * thread_count();
    last = rows - bulk;
  }
  std::vector<Stretch> stretches;
  if (bulk > 0) stretches.push_back({0, bulk, chunk});
  if (bulk < rows) stretches.push_back({bulk, rows, last});
  return stretches;
}

std::shared_ptr<Executable> Engine::compile(const Key& key) {
  ++compilations_;
  Network network(key.guarded ? guarded_ir_ : fast_ir_, weights_);
  if (!key.sizes.empty()) network.fix_sizes(key.sizes);
  return std::make_shared<Executable>(network, key.mode);
}

std::shared_ptr<Executable> Engine::executable_for(Key key) {
  const Key asked = key;
  std::promise<std::shared_ptr<Executable>> promise;
  std::unique_lock lock(mutex_);
  const auto find = [&] { return std::ranges::find(cache_, key, &std::pair<Key, Pending>::first); };
  auto entry = find();
  const size_t room = kMostFixedForms + (2 * batching_.batch_sizes.size());
  const auto is_empty = [](const Sizes& sizes) { return element_count(sizes) == 0; };
  if (entry == cache_.end() && !any_sizes_failed_ &&
      (cache_.size() >= room || std::ranges::any_of(key.sizes, is_empty))) {
    key.sizes.clear();
    entry = find();
  }
  if (entry != cache_.end()) {
    cache_.splice(cache_.begin(), cache_, entry);
    const Pending pending = entry->second;
    lock.unlock();
    return pending.get();
  }
  // A cluster that needs fixed sizes has to make room instead.
  if (any_sizes_failed_ && cache_.size() >= room) cache_.pop_back();
  cache_.emplace_front(key, promise.get_future().share());
  lock.unlock();
  try {
    std::shared_ptr<Executable> executable = compile(key);
    promise.set_value(executable);
    return executable;
  } catch (const std::exception&) {
    lock.lock();
    cache_.remove_if([&](const auto& each) { return each.first == key; });
    any_sizes_failed_ |= key != asked;
    lock.unlock();
    promise.set_exception(std::current_exception());
    if (key == asked) throw;
  }
  return executable_for(asked);
}

void Engine::check_fault(const Executable::Call& call) const {
  if (!fault_.empty() && *call.output(outputs_.size()).data != 0) throw std::invalid_argument(fault_);
}

void Engine::run_whole(std::span<const Buffer> inputs, bool guarded, const Allocate& allocate) {
  Key key{.guarded = guarded, .mode = batching_.one_core ? Mode::Streams : Mode::Latency};
  for (const Buffer& input : inputs) key.sizes.push_back(input.sizes);
  const std::shared_ptr<Executable> executable = executable_for(std::move(key));
  Executable::Call call(*executable, inputs);
  const auto ports = std::span(executable->outputs()).first(outputs_.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].is_fixed()) call.bind_output(i, allocate(i, *ports[i].sizes));
  }
  call.run();
  check_fault(call);
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].is_fixed()) continue;
    const Buffer output = call.output(i);
    std::copy_n(output.data, element_count(output.sizes) * ports[i].width, allocate(i, output.sizes));
  }
}

void Engine::run(std::span<const Buffer> inputs, const Allocate& allocate) {
  const ScopedFloatMode float_mode;
  check_sizes(inputs);
  const std::optional<int64_t> rows = rows_of(inputs);
  const bool guarded = rows != 0 && needs_guards(inputs);
  const std::vector<Stretch> stretches = rows ? plan(*rows) : std::vector<Stretch>();
  if (!rows || (stretches.size() == 1 && stretches.front().padded == *rows))
    return run_whole(inputs, guarded, allocate);
  Splitter splitter(*this, inputs, *rows, guarded, allocate);
  for (const Stretch& stretch : stretches) splitter.run(stretch);
}

}  // namespace tfgraft::runtime
