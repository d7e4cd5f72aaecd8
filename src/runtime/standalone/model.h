// A compiled SavedModel that runs without TensorFlow, through the index that `compile` wrote beside it.
#pragma once

#include <filesystem>
#include <mutex>

#include "engine/system/mapped_file.h"
#include "program/device_kind.h"
#include "program/model_index.h"
#include "runtime/runner.h"

namespace tfgraft::standalone {

using native::EntryPoint;
using runtime::Allocate;
using runtime::Buffer;
using runtime::Sizes;

struct Options {
  /// For each call. With 0, as `native::thread_count` says.
  int threads = 0;
  /// Without one, as TFGRAFT_DEVICE says, or else the model.
  std::optional<native::DeviceKind> device;
};

/// The folder has no index, or one of another model. TensorFlow may still run it.
struct IndexIsOfNoUse : native::CodedError {
  explicit IndexIsOfNoUse(const std::string& message) : CodedError(native::Code::FailedPrecondition, message) {}
};

/// Throws CodedError, with a message that names the file at fault.
native::ModelIndex read_index(const std::filesystem::path& folder);

/// Any number of threads may run a model at once. Calls that use its variables take turns.
class Model {
 public:
  /// Throws CodedError, with a message that names the file at fault.
  Model(const std::filesystem::path& folder, const Options& options);

  const std::vector<EntryPoint>& entry_points() const { return index_.entry_points; }

  /// Whether the inputs and outputs of this entry point may lie in the GPU's memory.
  bool takes_gpu_memory(size_t entry_point) const;
  /// Each input has the type of its port. Throws std::invalid_argument if TensorFlow would refuse the request.
  void run(size_t entry_point, std::span<const Buffer> inputs, const Allocate& allocate, native::CallScope& scope);

 private:
  /// A tensor, with whatever keeps its elements if the caller does not.
  struct Value {
    Buffer buffer;
    std::shared_ptr<void> owner;
  };

  /// What is worked out once for an entry point.
  struct Wiring {
    /// By value.
    std::vector<native::Type> types;
    /// By value: the output that a cluster may write it straight to, or -1.
    std::vector<int> outputs;
    bool uses_variables = false;
  };

  void map_blobs(const std::filesystem::path& data_file);
  std::string_view blob(int64_t number) const;
  Value load_tensor(const native::IndexedTensor& tensor) const;
  std::unique_ptr<runtime::Runner> load_cluster(const native::IndexedCluster& cluster, const Options& options) const;
  Wiring wire(const EntryPoint& entry_point) const;
  void run_cluster(const native::IndexedOp& op, const Wiring& wiring, std::vector<Value>& values,
                   const Allocate& allocate, native::CallScope& scope) const;
  void assign(const native::IndexedOp& op, const Buffer& given);

  native::ModelIndex index_;
  std::optional<native::MappedFile> data_;
  std::vector<std::string_view> blobs_;
  std::vector<Value> constants_;
  std::vector<std::unique_ptr<runtime::Runner>> runners_;
  std::vector<Wiring> wirings_;
  std::mutex variables_mutex_;
  /// An assignment makes a new value, so one that was read earlier in the call stays as it was.
  std::vector<Value> variables_;
};

}  // namespace tfgraft::standalone
