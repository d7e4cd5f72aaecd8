// What the server needs of a loaded SavedModel, whether the engine or TensorFlow runs it.
#pragma once

#include <chrono>
#include <optional>

#include "runtime/server/core/tensor.h"

namespace tfgraft::server {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
constexpr Deadline kNoDeadline = Deadline::max();

struct Port {
  std::string key;
  DType type;
  /// Its name in the graph. Empty for a sparse or ragged port, which Serving's protocol cannot carry.
  std::string tensor;
  std::optional<Tensor> default_value;
  /// For an input: the sizes that the proof of independent rows rests on, with -1 for a free one. TensorFlow would take
  /// others too, such as a vector for a matrix, whose first axis is then no batch.
  std::optional<Sizes> proved_sizes;
};

struct Signature {
  std::string name;
  std::string method;
  /// Both are in the order of their keys.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Whether each row of the outputs is proved to depend on the same row of the inputs alone.
  bool has_independent_rows = false;
};

struct Description {
  std::map<std::string, Signature, std::less<>> signatures;
  /// The SignatureDefMap of a metadata request, for gRPC and for REST.
  std::string encoded;
  std::string json;
};

struct Call {
  const Signature& signature;
  /// One for each input of the signature, of its type.
  Tensors inputs;
  /// Positions among the signature's outputs.
  std::vector<size_t> outputs;
  Deadline deadline;
};

/// Any number of threads may run a model at once.
class Model {
 public:
  virtual ~Model() = default;

  /// For logs and metrics.
  virtual const char* runtime() const = 0;
  /// Gives a tensor for each of the call's outputs.
  virtual Tensors run(const Call& call) = 0;
};

}  // namespace tfgraft::server
