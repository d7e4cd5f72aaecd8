// What a host calls to run a cluster, and the parts that every runner is built from.
#pragma once

#include <atomic>

#include "engine/call_scope.h"
#include "runtime/program.h"

namespace tfgraft::runtime {

/// Runs one cluster at any input sizes, from any number of threads.
class Runner {
 public:
  virtual ~Runner() = default;

  virtual const std::vector<TensorSpec>& inputs() const = 0;
  virtual const std::vector<TensorSpec>& outputs() const = 0;
  /// Whether inputs and outputs may lie in the GPU's memory.
  virtual bool takes_gpu_memory() const { return false; }
  /// Throws std::invalid_argument if the request is malformed, and another exception if the backend fails. A string
  /// among the outputs is valid while the inputs, the scope and the runner are.
  virtual void run(std::span<const Buffer> inputs, const Allocate& allocate, native::CallScope& scope) = 0;
};

/// The executables that all runners in this process have made.
inline std::atomic<int64_t> compilation_count = 0;

/// Throws std::invalid_argument unless the inputs have the sizes that the program declares.
void check_sizes(std::span<const TensorSpec> specs, std::span<const Buffer> inputs);

/// Reads the data of the program's size inputs, and only the sizes of the others.
Specialization specialization_for(const Program& program, std::span<const Buffer> inputs, Mode mode);

/// Runs the request as one call, on this thread.
void run_whole(Executable& executable, std::span<const Buffer> inputs, const Allocate& allocate);

}  // namespace tfgraft::runtime
