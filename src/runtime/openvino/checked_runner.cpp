#include "runtime/openvino/checked_runner.h"

#include <algorithm>
#include <bit>
#include <cstdio>

#include "engine/system/threads.h"
#include "runtime/openvino/counters.h"

namespace tfgraft::runtime::openvino {
namespace {

/// Compiling takes about as long as this many requests lose by running in TensorFlow.
constexpr int kMissesBeforeEvicting = 32;
/// Later numbers of rows are padded to a power of two, so that a server's changing batches need few executables.
constexpr size_t kMostUnpaddedRowCounts = 6;

/// Each executable may hold its own copy of the weights, so a large cluster gets fewer.
size_t most_executables(const InexactProgram& program, const Batching& batching) {
  constexpr size_t kBudgetBytes = size_t{768} << 20U;
  constexpr size_t kFewest = 7;
  constexpr size_t kMost = 16;
  size_t bytes = 1;
  for (const std::string_view weight : program.weights()) bytes += weight.size();
  return std::clamp(kBudgetBytes / bytes, kFewest, kMost) + (2 * batching.batch_sizes.size());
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

bool is_empty_or_not_finite(const InexactProgram& program, std::span<const Buffer> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (element_count(inputs[i].sizes) == 0) return true;
    if (program.input_kind(i) == ElementKind::Float32 && !all_finite(inputs[i])) return true;
  }
  return false;
}

/// An input repeats one value if it equals itself shifted by one element.
bool is_uniform(std::span<const Buffer> inputs, const std::vector<TensorSpec>& ports) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::span bytes(inputs[i].data, element_count(inputs[i].sizes) * ports[i].width);
    const auto shifted = bytes.subspan(std::min(ports[i].width, bytes.size()));
    if (!std::equal(shifted.begin(), shifted.end(), bytes.begin())) return false;
  }
  return true;
}

}  // namespace

CheckedRunner::CheckedRunner(std::unique_ptr<InexactProgram> program, Batching batching,
                             std::unique_ptr<Fallback> fallback)
    : program_(std::move(program)),
      splitter_(*program_, std::move(batching)),
      fallback_(std::move(fallback)),
      has_fallback_(fallback_ != nullptr),
      executables_(most_executables(*program_, splitter_.batching())) {}

CheckedRunner::Compiled CheckedRunner::compile(const Key& key) const {
  const int threads = splitter_.batching().threads;
  Compiled executable = key.guarded ? program_->compile_guarded(key.specialization, threads)
                                    : program_->compile(key.specialization, threads);
  ++compilation_count;
  return executable;
}

CheckedRunner::Compiled CheckedRunner::reject(const Key& key, const std::string& reason) {
  ++rejection_count;
  const bool is_first = !has_warned_.exchange(true);
  if (is_first) {
    std::fprintf(stderr, "tfgraft: TensorFlow runs a cluster at the shapes %s, because OpenVINO %s\n",
                 describe(key.specialization.sizes).c_str(), reason.c_str());
  }
  return nullptr;
}

CheckedRunner::Compiled CheckedRunner::compile_and_compare(const Key& key, std::span<const Buffer> inputs,
                                                           const std::vector<HeldOutput>& expected,
                                                           Compiled executable) {
  const std::vector<TensorSpec>& ports = program_->outputs();
  std::vector<HeldOutput> actual;
  try {
    if (!executable) executable = compile(key);
    run_whole(*executable, inputs, hold_in(actual, ports));
  } catch (const std::exception& error) {
    return reject(key, std::string("fails there: ") + error.what());
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!agree(actual[i], expected[i], program_->output_kind(i))) return reject(key, "gives another answer there");
  }
  return executable;
}

/// For sizes that no varied request has had yet. A malformed request throws before it takes a place in the cache.
CheckedRunner::Compiled CheckedRunner::checked_executable_for(Key key, std::span<const Buffer> inputs) {
  Key warm_up = key;
  warm_up.uniform = true;
  const std::optional<Compiled> warmed = executables_.find(warm_up);
  key.uniform = is_uniform(inputs, program_->inputs());
  // An executable that passed a warm-up is compared again on varied values. Rejected sizes stay rejected.
  if (warmed && (key.uniform || !*warmed)) return *warmed;
  if (!warmed && !executables_.admits(key, kMissesBeforeEvicting)) return nullptr;

  std::vector<HeldOutput> expected;
  fallback_->run(inputs, program_->weights(), hold_in(expected, program_->outputs()));
  // OpenVINO may crash on an empty tensor.
  if (std::ranges::any_of(expected, [](const HeldOutput& output) { return output.bytes.empty(); })) return nullptr;
  return executables_.find_or_build(
      key, [&] { return compile_and_compare(key, inputs, expected, warmed.value_or(nullptr)); });
}

CheckedRunner::Compiled CheckedRunner::executable_for(std::span<const Buffer> inputs, bool guarded, Mode mode) {
  Key key{specialization_for(*program_, inputs, mode), guarded};
  if (std::optional<Compiled> known = executables_.find(key)) return *known;
  if (has_fallback_) return checked_executable_for(std::move(key), inputs);
  return executables_.find_or_build(key, [&] { return compile(key); });
}

int64_t CheckedRunner::padded_rows(int64_t rows) {
  const auto power_of_two = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows)));
  if (rows == power_of_two) return rows;
  const std::scoped_lock lock(rows_mutex_);
  if (unpadded_rows_.size() < kMostUnpaddedRowCounts) unpadded_rows_.insert(rows);
  return unpadded_rows_.contains(rows) ? rows : power_of_two;
}

std::vector<RowRange> CheckedRunner::cut_and_pad(int64_t rows) {
  const Batching& batching = splitter_.batching();
  // An empty batch runs as one chunk of padding, which tells the other sizes of the outputs.
  if (rows == 0) return {{0, 0, batching.batch_sizes.empty() ? 1 : batching.batch_sizes.front()}};
  std::vector<RowRange> ranges = splitter_.cut(rows, batching.chunk_rows);
  RowRange& last = ranges.back();
  const bool is_remainder = batching.batch_sizes.empty() && last.chunk_rows == last.end - last.begin;
  if (is_remainder) last.chunk_rows = padded_rows(last.chunk_rows);
  return ranges;
}

bool CheckedRunner::run_program(std::span<const Buffer> inputs, const Allocate& allocate) {
  const bool is_unusual = is_empty_or_not_finite(*program_, inputs);
  if (is_unusual && has_fallback_) return false;

  const std::optional<int64_t> rows = splitter_.rows_of(inputs);
  const bool guarded = is_unusual && rows != 0 && program_->has_guarded_form();
  const auto find = [&](std::span<const Buffer> chunk, Mode mode) { return executable_for(chunk, guarded, mode); };
  if (rows) {
    const std::vector<RowRange> ranges = cut_and_pad(*rows);
    if (!is_one_unpadded_chunk(ranges)) return splitter_.run(inputs, ranges, find, allocate);
  }
  const Compiled whole = find(inputs, splitter_.batching().one_core ? Mode::Streams : Mode::Latency);
  if (whole) run_whole(*whole, inputs, allocate);
  return whole != nullptr;
}

void CheckedRunner::dispatch(std::span<const Buffer> inputs, const Allocate& allocate) {
  if (run_program(inputs, allocate)) return;
  fallback_->run(inputs, program_->weights(), allocate);
  ++fallback_count;
}

void CheckedRunner::run(std::span<const Buffer> inputs, const Allocate& allocate, native::CallScope& /*scope*/) {
  check_sizes(program_->inputs(), inputs);
  const native::ScopedCaller caller;
  try {
    dispatch(inputs, allocate);
  } catch (const Fallback::Unavailable& error) {
    const bool is_first = has_fallback_.exchange(false);
    if (is_first)
      std::fprintf(stderr, "tfgraft: new shapes of a cluster go unchecked, as TensorFlow cannot run it: %s\n",
                   error.what());
    dispatch(inputs, allocate);
  }
}

}  // namespace tfgraft::runtime::openvino
