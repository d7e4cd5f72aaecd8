// The TfGraftCluster op and its kernel.

#include <chrono>
#include <cstdio>

#include "engine/staged/staged_program.h"
#include "engine/system/threads.h"
#include "program/checksum.h"
#include "program/stored_form.h"
#include "runtime/content_cache.h"
#include "runtime/tensorflow/api.h"
#include "runtime/tensorflow/registry.h"

namespace tfgraft::runtime {
namespace {

using tf::api;

using Status = tf::OwnedStatus;

std::atomic<int64_t> last_thread_count = 0;
std::atomic<int64_t> cluster_nanoseconds = 0;

Status status_of(const std::exception& error) {
  Status status;
  api().set_status(status.get(), static_cast<int>(native::code_of(error)),
                   ("tfgraft: " + native::message_of(error)).c_str());
  return status;
}

using TensorPointer = std::unique_ptr<tf::Tensor, void (*)(tf::Tensor*)>;

TensorPointer input_of(tf::Context* context, int index, const Status& status) {
  tf::Tensor* tensor = nullptr;
  api().get_input(context, index, &tensor, status.get());
  status.check();
  return {tensor, api().delete_tensor};
}

std::string_view bytes_of(const TensorPointer& tensor) {
  return {static_cast<const char*>(api().data(tensor.get())), api().byte_size(tensor.get())};
}

bool is_string(int dtype) { return dtype == dtype_of(native::Type::String); }
/// Of an element as a runner takes it.
size_t width_of_dtype(int dtype) { return is_string(dtype) ? sizeof(native::Text) : api().type_width(dtype); }

/// The tensors of one call. A runner's strings are `Text`s, so those of TensorFlow are translated on both ways.
class CallTensors {
 public:
  CallTensors(tf::Context* context, const Status& status) : context_(context), status_(status) {}

  Buffer input(int index) {
    const tf::Tensor* tensor = held_.emplace_back(input_of(context_, index, status_)).get();
    Buffer buffer{tf::sizes_of(tensor), static_cast<char*>(api().data(tensor))};
    if (!is_string(api().tensor_type(tensor))) return buffer;
    std::vector<native::Text>& texts = input_texts_.emplace_back();
    for (const tf::String& each : std::span(reinterpret_cast<tf::String*>(buffer.data), element_count(buffer.sizes)))
      texts.push_back({api().string_data(&each), api().string_size(&each)});
    buffer.data = reinterpret_cast<char*>(texts.data());
    return buffer;
  }

  char* allocate_output(int index, const Sizes& sizes) {
    const int dtype = api().output_type(context_, index);
    const int64_t count = element_count(sizes);
    const size_t bytes = count * (is_string(dtype) ? sizeof(tf::String) : api().type_width(dtype));
    tf::Tensor* tensor = api().allocate_output(context_, index, dtype, sizes.data(), static_cast<int>(sizes.size()),
                                               bytes, status_.get());
    status_.check();
    void* data = api().data(held_.emplace_back(tensor, api().delete_tensor).get());
    if (!is_string(dtype)) return static_cast<char*>(data);
    return reinterpret_cast<char*>(output_texts_.emplace_back(static_cast<tf::String*>(data), count).second.data());
  }

  void copy_strings_out() const {
    for (const auto& [strings, texts] : output_texts_) {
      for (size_t i = 0; i < texts.size(); ++i) api().set_string(strings + i, texts[i].data, texts[i].size);
    }
  }

 private:
  tf::Context* context_;
  const Status& status_;
  std::vector<TensorPointer> held_;
  std::vector<std::vector<native::Text>> input_texts_;
  std::vector<std::pair<tf::String*, std::vector<native::Text>>> output_texts_;
};

bool have_same_bytes(const TensorPointer& a, const TensorPointer& b) { return same_bytes(bytes_of(a), bytes_of(b)); }

/// Reads the attrs of the node that a kernel is being made for.
class AttrReader {
 public:
  explicit AttrReader(tf::Construction* construction) : construction_(construction) {}

  int list_length(const char* name) const { return sizes(name).first; }

  int64_t integer(const char* name) const {
    int64_t value = 0;
    api().attr_int(construction_, name, &value, status_.get());
    status_.check();
    return value;
  }

  Sizes ints(const char* name) const {
    Sizes values(list_length(name));
    if (!values.empty())
      api().attr_ints(construction_, name, values.data(), static_cast<int>(values.size()), status_.get());
    status_.check();
    return values;
  }

  std::string text(const char* name) const {
    std::string value(sizes(name).second, '\0');
    if (!value.empty()) api().attr_text(construction_, name, value.data(), value.size(), status_.get());
    status_.check();
    return value;
  }

 private:
  /// The items of a list, and the bytes of a string.
  std::pair<int, int> sizes(const char* name) const {
    int32_t count = 0;
    int32_t bytes = 0;
    api().attr_size(construction_, name, &count, &bytes, status_.get());
    status_.check();
    return {std::max(count, 0), std::max(bytes, 0)};
  }

  tf::Construction* construction_;
  Status status_;
};

/// All that a runner is made from, besides the node's stored inputs.
struct Settings {
  MakeRunner make_runner = nullptr;
  Sizes weight_layout;
  Batching batching;
  std::string device;
  /// Nothing before format version 3.
  std::optional<int64_t> checksum;

  bool operator==(const Settings&) const = default;
};

/// TensorFlow makes a kernel for each signature and each set of fetches, and the kernels of one cluster share a runner.
std::shared_ptr<Runner> shared_runner(const Settings& settings, std::vector<TensorPointer> tensors) {
  // Never freed: TensorFlow's threads may still be using the cache while the process exits.
  static auto* const kRunners = new ContentCache<Settings, Runner>();
  std::vector<std::string_view> parts(tensors.size());
  std::ranges::transform(tensors, parts.begin(), bytes_of);
  const auto owner = std::make_shared<const std::vector<TensorPointer>>(std::move(tensors));
  return kRunners->find_or_make({settings, parts, owner}, [&](const std::vector<std::string_view>& stored) {
    const std::vector<std::string_view> weights = stored_form::locate_weights(settings.weight_layout, stored);
    const StoredCluster cluster{stored.at(stored_form::kProgramInput), stored.at(stored_form::kSourceInput), weights,
                                stored_form::fallback_graph_in(settings.weight_layout, stored), settings.device};
    if (settings.checksum && *settings.checksum != stored_form::checksum_of_cluster(cluster.program, cluster.source,
                                                                                    weights, cluster.fallback_graph))
      throw tf::CodedError(tf::Code::DataLoss, stored_form::kChecksumComplaint);
    return settings.make_runner(cluster, settings.batching);
  });
}

/// TensorFlow's C API does not tell a kernel of the call's deadline, so a host may set one for all. 0 for none.
std::atomic<std::chrono::milliseconds> longest_call;

class Kernel {
 public:
  explicit Kernel(const AttrReader& attrs) {
    const int64_t version = attrs.integer("format_version");
    if (version > stored_form::kVersion) throw std::invalid_argument(stored_form::later_version_complaint(version));
    data_inputs_ = attrs.list_length("Tin");
    settings_ = {.make_runner = runner_maker_for(attrs.text("backend")),
                 .weight_layout = attrs.ints("weight_layout"),
                 .batching = {.input_axes = attrs.ints("input_batch_axes"),
                              .output_axes = attrs.ints("output_batch_axes"),
                              .batch_sizes = attrs.ints("batch_sizes"),
                              .chunk_rows = attrs.integer("chunk_rows"),
                              .one_core = attrs.integer("cores_per_call") == 1},
                 .device = attrs.text("device")};
    if (version >= stored_form::kFirstVersionWithChecksum) settings_.checksum = attrs.integer("checksum");
  }

  void compute(tf::Context* context) {
    const Status status;
    const std::shared_ptr<Runner> runner = runner_for(context, status);
    CallTensors tensors(context, status);
    std::vector<Buffer> inputs(data_inputs_);
    for (int i = 0; i < data_inputs_; ++i) inputs[i] = tensors.input(i);
    const auto allocate = [&](size_t output, const Sizes& sizes) {
      return tensors.allocate_output(static_cast<int>(output), sizes);
    };
    const std::chrono::milliseconds limit = longest_call;
    native::CallScope scope(limit.count() > 0 ? std::optional(native::CallScope::Clock::now() + limit) : std::nullopt);
    runner->run(inputs, allocate, scope);
    tensors.copy_strings_out();
  }

 private:
  std::vector<TensorPointer> stored_inputs(tf::Context* context, const Status& status) const {
    std::vector<TensorPointer> stored;
    for (int i = data_inputs_; i < api().input_count(context); ++i) stored.push_back(input_of(context, i, status));
    return stored;
  }

  bool fits(const Runner& runner, tf::Context* context, const Status& status) const {
    if (std::ssize(runner.inputs()) != data_inputs_ || std::ssize(runner.outputs()) != api().output_count(context))
      return false;
    for (int i = 0; i < data_inputs_; ++i) {
      if (runner.inputs()[i].width != width_of_dtype(api().tensor_type(input_of(context, i, status).get())))
        return false;
    }
    for (int i = 0; i < api().output_count(context); ++i) {
      if (runner.outputs()[i].width != width_of_dtype(api().output_type(context, i))) return false;
    }
    return true;
  }

  /// Restoring a checkpoint changes the stored inputs, and so the runner. TensorFlow never writes to a tensor that
  /// someone else holds, so while the kernel holds the inputs, an unchanged address means unchanged bytes.
  std::shared_ptr<Runner> runner_for(tf::Context* context, const Status& status) {
    std::vector<TensorPointer> stored = stored_inputs(context, status);
    const std::scoped_lock lock(mutex_);
    if (!runner_ || !std::ranges::equal(stored, stored_, have_same_bytes)) {
      settings_.batching.threads = native::thread_count(tf::intra_op_threads(context));
      std::shared_ptr<Runner> runner = shared_runner(settings_, stored_inputs(context, status));
      if (!fits(*runner, context, status))
        throw std::invalid_argument("the node's inputs and outputs do not fit its stored program");
      runner_ = std::move(runner);
      last_thread_count = settings_.batching.threads;
    }
    stored_.swap(stored);
    return runner_;
  }

  int data_inputs_ = 0;
  Settings settings_;
  std::mutex mutex_;
  std::shared_ptr<Runner> runner_;
  /// The stored inputs of the last call.
  std::vector<TensorPointer> stored_;
};

void* create_kernel(tf::Construction* construction) {
  try {
    return new Kernel(AttrReader(construction));
  } catch (const std::exception& error) {
    api().fail_construction(construction, status_of(error).get());
    return nullptr;
  }
}

void compute_kernel(void* kernel, tf::Context* context) {
  try {
    const auto start = std::chrono::steady_clock::now();
    static_cast<Kernel*>(kernel)->compute(context);
    cluster_nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  } catch (const std::exception& error) {
    api().fail(context, status_of(error).get());
  }
}

void register_op() {
  tf::OpBuilder* op = api().new_op(stored_form::kOp);
  api().add_input(op, "inputs: Tin");
  api().add_input(op, "stored: Tstored");
  api().add_output(op, "outputs: Tout");
  for (const char* attr : {"Tin: list(type)", "Tstored: list(type)", "Tout: list(type)", "format_version: int",
                           "backend: string", "weight_layout: list(int) = []", "input_batch_axes: list(int) = []",
                           "output_batch_axes: list(int) = []", "batch_sizes: list(int) = []", "chunk_rows: int = 0",
                           "cores_per_call: int = 0", "checksum: int = 0", "device: string = ''"}) {
    api().add_attr(op, attr);
  }
  // A shape function in C cannot read attrs. The node's _output_shapes give the shapes back.
  api().set_shape_function(op, api().set_unknown_shapes);
  const Status status;
  api().register_op(op, status.get());
  status.check();
  const auto destroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  api().register_kernel(stored_form::kOp,
                        api().new_kernel(stored_form::kOp, "CPU", create_kernel, compute_kernel, destroy),
                        status.get());
  status.check();
}

/// Loading the library registers the op, so tf.load_op_library, TF_LoadLibrary and LD_PRELOAD all work.
[[gnu::constructor]] void register_on_load() {
  try {
    register_op();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tfgraft: cannot register %s: %s\n", stored_form::kOp, error.what());
  }
}

}  // namespace
}  // namespace tfgraft::runtime

// For hosts, monitoring and tests. docs/reference/plugin.md describes them.
extern "C" {
[[gnu::visibility("default")]] int64_t tfgraft_compilations() {
  return tfgraft::runtime::compilation_count + tfgraft::native::stage_plan_count;
}
[[gnu::visibility("default")]] int64_t tfgraft_nanoseconds() { return tfgraft::runtime::cluster_nanoseconds; }
[[gnu::visibility("default")]] int64_t tfgraft_threads() { return tfgraft::runtime::last_thread_count; }
[[gnu::visibility("default")]] void tfgraft_set_longest_call(int64_t milliseconds) {
  constexpr std::chrono::milliseconds kYear = std::chrono::years(1);
  tfgraft::runtime::longest_call = std::min(std::chrono::milliseconds(milliseconds), kYear);
}
}
