// What a runner needs of a backend.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "program/type.h"
#include "runtime/buffer.h"

namespace tfgraft::runtime {

/// Describes an input or output.
struct TensorSpec {
  /// The bytes of an element.
  size_t width;
  /// With -1 for a free size. Nothing if the rank is free too.
  std::optional<Sizes> sizes;
  /// Nothing if the backend tells only the width.
  std::optional<native::Type> type;

  bool is_fixed() const { return sizes && std::ranges::count(*sizes, -1) == 0; }
};

/// One run of an executable. The destructor waits for the backend, so buffers are never written after their
/// caller has gone.
class Call {
 public:
  virtual ~Call() = default;

  /// Has an output of fixed size written straight to `data`.
  virtual void bind_output(size_t output, char* data) = 0;
  /// Either `run` on this thread, or `start` and later `wait`.
  virtual void run() = 0;
  virtual void start() = 0;
  virtual void wait() = 0;
  /// After the run. Throws std::invalid_argument if the inputs held a bad value, such as an index out of range.
  virtual void check_values() const = 0;
  /// For an output that was not bound. Valid until this call is destroyed.
  virtual Buffer output(size_t output) const = 0;
};

/// What one call takes.
struct Work {
  double multiply_adds;
  /// The weights that the call's products fetch from beyond a core's own cache.
  double weights_fetched;
};

/// A program made ready for one set of input sizes. Any number of threads may call an executable at once.
class Executable {
 public:
  virtual ~Executable() = default;

  virtual std::span<const TensorSpec> outputs() const = 0;
  /// Nothing if the backend does not tell.
  virtual std::optional<Work> work() const { return std::nullopt; }
  virtual std::unique_ptr<Call> prepare(std::span<const Buffer> inputs) = 0;
};

/// How the cores are used: all on one call, or one call on each.
enum class Mode : uint8_t { Latency, Streams };

/// What an executable is made for.
struct Specialization {
  std::vector<Sizes> sizes;
  /// The bytes of the program's size inputs, one after another.
  std::string size_values;
  Mode mode = Mode::Latency;

  auto operator<=>(const Specialization&) const = default;
};

/// The stored program of one cluster, with its weights.
class Program {
 public:
  virtual ~Program() = default;

  virtual const std::vector<TensorSpec>& inputs() const = 0;
  virtual const std::vector<TensorSpec>& outputs() const = 0;
  /// The inputs whose values decide sizes inside the program. Each of their values gets an executable of its own.
  virtual std::span<const size_t> size_inputs() const { return {}; }
  /// Its tensors may then lie in the GPU's memory.
  virtual bool runs_on_gpu() const { return false; }
  virtual bool is_on_gpu(const Buffer& /*tensor*/) const { return false; }

  /// The result may refer to the program. Throws std::invalid_argument if the sizes do not fit the program.
  virtual std::shared_ptr<Executable> compile(const Specialization& specialization, int threads) const = 0;
};

}  // namespace tfgraft::runtime
