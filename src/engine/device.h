// What the engine needs of a processor. Algorithms, packing, threads and memory are each device's own business.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "engine/plan/plan.h"

namespace tfgraft::native {

/// The nanoseconds that threads have spent on one step of one call.
using StepClock = std::atomic<int64_t>;

/// A plan that is ready to run on one device. Any number of threads may run it at once.
class PreparedPlan {
 public:
  enum class Outcome : uint8_t { Done, LeftTrustedRange };

  virtual ~PreparedPlan() = default;

  /// `tensors` are the caller's inputs and then its outputs. `clocks` has one for each of the plan's costs, or is empty
  /// if the call is not profiled. Throws std::invalid_argument for a value that TensorFlow would refuse.
  virtual Outcome run(std::span<char* const> tensors, std::span<StepClock> clocks) const = 0;
  /// The weights that one run fetches from beyond a core's own cache, which decides how finely a batch is worth
  /// cutting.
  virtual double weights_fetched() const { return 0; }
  /// For a place among the plan's costs. The clock of such a step has the GPU's time.
  virtual bool runs_on_gpu(size_t /*step*/) const { return false; }
};

/// A processor, with one program's constants.
class Device {
 public:
  virtual ~Device() = default;

  /// The plan and the device must outlive the result. Any number of threads may call this at once. Throws
  /// std::invalid_argument if a launch is malformed.
  virtual std::unique_ptr<PreparedPlan> prepare(const Plan& plan, int threads) = 0;
  /// The device for work that is not worth taking out of the host's memory.
  virtual Device& host() { return *this; }
};

/// The constants outlive the device.
using OpenDevice = std::function<std::unique_ptr<Device>(std::span<const Constant> constants)>;

}  // namespace tfgraft::native
