// What a launch becomes on the CPU: one or more functions of the buffers' addresses.
#pragma once

#include <chrono>
#include <map>

#include "engine/cpu/range_watch.h"
#include "engine/device.h"
#include "engine/system/pool.h"

namespace tfgraft::native {

/// One call of a plan: the address of every buffer, and the threads that may work on it.
struct Context {
  const std::vector<char*>& buffers;
  Workers threads;
  /// One for each of the plan's costs; null unless the call is profiled.
  StepClock* clocks = nullptr;
  /// One for each of the plan's trusted ranges.
  SeenRange* seen_ranges = nullptr;

  /// What the offsets of a strided view count from.
  template <class T = char>
  T* origin(const View& view) const {
    return reinterpret_cast<T*>(buffers[view.buffer]);
  }
  /// The first element of a view.
  template <class T = char>
  T* data(const View& view) const {
    return reinterpret_cast<T*>(buffers[view.buffer] + (view.start * view.width()));
  }
  /// An element of a dense int32 or int64 view.
  int64_t index(const View& view, int64_t position) const {
    return view.type == Type::Int32 ? data<int32_t>(view)[position] : data<int64_t>(view)[position];
  }
  void set_index(const View& view, int64_t position, int64_t number) const {
    if (view.type == Type::Int32) {
      data<int32_t>(view)[position] = static_cast<int32_t>(number);
    } else {
      data<int64_t>(view)[position] = number;
    }
  }
};

using Action = std::function<void(const Context&)>;

/// An action that can make any run of equal pieces of its result alone, such as the rows of an image.
struct Piecewise {
  /// The elements of a source that some pieces need. Later pieces never start or end earlier.
  using Reads = std::function<Range(Range pieces)>;

  View result;
  int64_t pieces;
  /// By buffer: the inputs that are read piece by piece too.
  std::map<BufferId, Reads> sources;
  /// On the calling thread.
  std::function<void(const Context&, Range pieces)> run;
  /// With fewer pieces at a time, the action is slow.
  int64_t least_pieces = 1;
  /// What every run reads, however few pieces it makes.
  int64_t weight_bytes = 0;
  /// If the pieces do not follow each other in the result, the action can only end a chain.
  bool is_contiguous = true;
};

/// For pieces that each read their own run of so many elements.
inline Piecewise::Reads reads_own(int64_t elements) {
  return [=](Range pieces) { return Range{pieces.begin * elements, pieces.end * elements}; };
}

/// Adds its lifetime, for each of the call's threads, to a step's clock if the call is profiled.
class StepTimer {
 public:
  StepTimer(const Context& context, size_t step)
      : clock_(context.clocks ? context.clocks + step : nullptr), threads_(context.threads.count) {
    if (clock_) start_ = std::chrono::steady_clock::now();
  }
  StepTimer(const StepTimer&) = delete;
  StepTimer& operator=(const StepTimer&) = delete;
  ~StepTimer() {
    if (clock_) *clock_ += threads_ * std::chrono::nanoseconds(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  StepClock* clock_;
  int threads_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace tfgraft::native
