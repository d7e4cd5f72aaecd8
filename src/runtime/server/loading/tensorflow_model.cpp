#include "runtime/server/loading/tensorflow_model.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <span>

#include "runtime/server/core/text.h"
#include "runtime/server/protocol/saved_model.h"
#include "runtime/tensorflow/api.h"
#include "tfgraft/support/installation.h"

namespace tfgraft::server {
namespace {

namespace tf = runtime::tf;
namespace fs = std::filesystem;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

/// What a host needs of the C API, beyond what the plugin does.
struct HostApi {
  void* (*load_library)(const char*, tf::Status*) = tf::Symbol{"TF_LoadLibrary"};
  tf::Session* (*load_saved_model)(const tf::SessionOptions*, const tf::Bytes*, const char*, const char* const*, int,
                                   tf::Graph*, tf::Bytes*, tf::Status*) = tf::Symbol{"TF_LoadSessionFromSavedModel"};
  void (*close_session)(tf::Session*, tf::Status*) = tf::Symbol{"TF_CloseSession"};
  void (*init_string)(tf::String*) = tf::Symbol{"TF_StringInit"};
  void (*free_string)(tf::String*) = tf::Symbol{"TF_StringDealloc"};
};

const HostApi& host_api() {
  static const HostApi kApi;
  return kApi;
}

/// The first name is that of the library in TensorFlow's wheel, and the second that of libtensorflow.
void open_tensorflow_library() {
  const char* given = std::getenv("TFGRAFT_TENSORFLOW_LIBS");
  const fs::path folder = given ? given : "";
  std::string reason;
  for (const char* name : {"libtensorflow_cc.so.2", "libtensorflow.so.2"}) {
    void* library = dlopen((folder / name).c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (library && dlsym(library, "TF_LoadSessionFromSavedModel")) return;
    if (!library && reason.empty()) reason = dlerror();
  }
  refuse(Code::Unimplemented,
         "it needs TensorFlow; run `pip install tensorflow-cpu` beside tfgraft, or set TFGRAFT_TENSORFLOW_LIBS to the "
         "folder of libtensorflow, or compile the model with --for standalone ({})",
         reason);
}

void load_op_library(const fs::path& file) {
  const tf::OwnedStatus status;
  host_api().load_library(file.c_str(), status.get());
  if (status.code() != Code::Ok)
    refuse(status.code(), "cannot load the ops of {}: {}", file.string(), status.message());
}

void load_plugin(std::chrono::milliseconds longest_call) {
  const fs::path plugin = own_package() / "lib/libtfgraft_plugin.so";
  load_op_library(plugin);
  void* library = dlopen(plugin.c_str(), RTLD_NOW | RTLD_NOLOAD);
  reinterpret_cast<void (*)(int64_t)>(dlsym(library, "tfgraft_set_longest_call"))(longest_call.count());
  // The plugin would look for OpenVINO beside itself, but that package may be anywhere.
  void* set_folder = dlsym(library, "tfgraft_set_openvino_folder");
  const char* folder = std::getenv("TFGRAFT_OPENVINO_LIBS");
  if (set_folder && folder && *folder != '\0') reinterpret_cast<void (*)(const char*)>(set_folder)(folder);
}

void start_tensorflow_once(const SessionOptions& options) {
  static std::mutex mutex;
  static bool is_started = false;
  const std::scoped_lock lock(mutex);
  if (is_started) return;
  open_tensorflow_library();
  load_plugin(options.longest_call);
  for (const std::string& each : options.op_libraries) load_op_library(fs::absolute(each));
  is_started = true;
}

/// A model may keep an input in a variable, so TensorFlow gets a copy, and frees it when it likes.
Owned<tf::Tensor> to_tensorflow(const Tensor& tensor) {
  static constexpr std::align_val_t kAlignment{64};
  const bool has_strings = tensor.type == DType::String;
  const size_t bytes = has_strings ? tensor.strings.size() * sizeof(tf::String) : tensor.bytes.size();
  void* data = operator new(bytes, kAlignment);
  tensor.bytes.copy(static_cast<char*>(data), tensor.bytes.size());
  for (auto* next = static_cast<tf::String*>(data); const std::string& each : tensor.strings) {
    host_api().init_string(next);
    tf::api().set_string(next++, each.data(), each.size());
  }
  const auto free_numbers = [](void* block, size_t /*size*/, void* /*unused*/) { operator delete(block, kAlignment); };
  const auto free_strings = [](void* block, size_t size, void* /*unused*/) {
    for (tf::String& each : std::span(static_cast<tf::String*>(block), size / sizeof(tf::String)))
      host_api().free_string(&each);
    operator delete(block, kAlignment);
  };
  return {tf::session_api().new_tensor(static_cast<int>(tensor.type), tensor.sizes.data(),
                                       static_cast<int>(tensor.sizes.size()), data, bytes,
                                       has_strings ? +free_strings : +free_numbers, nullptr),
          tf::api().delete_tensor};
}

Tensor from_tensorflow(const tf::Tensor* given, const std::string& key) {
  Tensor tensor{static_cast<DType>(tf::api().tensor_type(given)), tf::sizes_of(given)};
  if (tensor.type != DType::String && width_of(tensor.type) == 0)
    reject("the output '{}' is of the type {}, which no reply can hold", key, name_of(tensor.type));
  if (tensor.count() == 0) return tensor;
  if (tensor.type != DType::String) {
    tensor.bytes.assign(static_cast<const char*>(tf::api().data(given)), tensor.count() * width_of(tensor.type));
    return tensor;
  }
  for (const tf::String& each : std::span(static_cast<const tf::String*>(tf::api().data(given)), tensor.count()))
    tensor.strings.emplace_back(tf::api().string_data(&each), tf::api().string_size(&each));
  return tensor;
}

Owned<tf::Bytes> options_for(Deadline deadline) {
  using std::chrono::milliseconds;
  if (deadline == kNoDeadline) return {nullptr, nullptr};
  // To TensorFlow, 0 is no limit.
  const std::string options =
      run_options(std::max(std::chrono::ceil<milliseconds>(deadline - Clock::now()), milliseconds(1)));
  return {tf::session_api().new_bytes(options.data(), options.size()), tf::session_api().delete_bytes};
}

class TensorFlowModel : public Model {
 public:
  TensorFlowModel(const fs::path& folder, const Description& description, const SessionOptions& options) {
    const tf::SessionApi& calls = tf::session_api();
    const tf::OwnedStatus status;
    const Owned<tf::SessionOptions> session_options(calls.new_session_options(), calls.delete_session_options);
    const std::string config = session_config(options.intra_op_threads, options.inter_op_threads);
    calls.set_config(session_options.get(), config.data(), config.size(), status.get());
    status.check();
    std::vector<const char*> tags;
    for (const std::string& tag : options.tags) tags.push_back(tag.c_str());
    session_.reset(host_api().load_saved_model(session_options.get(), nullptr, folder.c_str(), tags.data(),
                                               static_cast<int>(tags.size()), graph_.get(), nullptr, status.get()));
    status.check();
    for (const auto& [name, signature] : description.signatures) {
      for (const Port& port : signature.inputs) find_tensor(port);
      for (const Port& port : signature.outputs) find_tensor(port);
    }
  }

  const char* runtime() const override { return "TensorFlow"; }

  Tensors run(const Call& call) override {
    std::vector<Owned<tf::Tensor>> held;
    std::vector<tf::Tensor*> values;
    std::vector<tf::Output> feeds;
    std::vector<tf::Output> fetches;
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      feeds.push_back(tensor_of(call.signature.inputs[i]));
      values.push_back(held.emplace_back(to_tensorflow(call.inputs[i])).get());
    }
    for (const size_t output : call.outputs) fetches.push_back(tensor_of(call.signature.outputs[output]));

    const tf::OwnedStatus status;
    std::vector<tf::Tensor*> fetched(fetches.size());
    tf::session_api().run(session_.get(), options_for(call.deadline).get(), feeds.data(), values.data(),
                          static_cast<int>(feeds.size()), fetches.data(), fetched.data(),
                          static_cast<int>(fetches.size()), nullptr, 0, nullptr, status.get());
    for (tf::Tensor* each : fetched) held.emplace_back(each, tf::api().delete_tensor);
    status.check();
    Tensors results;
    for (size_t i = 0; i < fetched.size(); ++i)
      results.push_back(from_tensorflow(fetched[i], call.signature.outputs[call.outputs[i]].key));
    return results;
  }

 private:
  static void end_session(tf::Session* session) {
    host_api().close_session(session, tf::OwnedStatus().get());
    tf::session_api().delete_session(session, tf::OwnedStatus().get());
  }

  /// A name is "node:2", or "node" for the first output.
  void find_tensor(const Port& port) {
    const size_t colon = port.tensor.rfind(':');
    const auto index = colon == std::string::npos ? 0 : number_in<uint16_t>(port.tensor.substr(colon + 1));
    tf::Operation* node = tf::session_api().find_operation(graph_.get(), port.tensor.substr(0, colon).c_str());
    if (node && index) tensors_[port.tensor] = {node, *index};
  }

  /// A signature with a wrong name in it spoils only its own requests.
  tf::Output tensor_of(const Port& port) const {
    const auto found = tensors_.find(port.tensor);
    if (found == tensors_.end())
      refuse(Code::FailedPrecondition, "the graph lacks '{}', the tensor of '{}'", port.tensor, port.key);
    return found->second;
  }

  Owned<tf::Graph> graph_{tf::session_api().new_graph(), tf::session_api().delete_graph};
  Owned<tf::Session> session_{nullptr, end_session};
  std::map<std::string, tf::Output> tensors_;
};

}  // namespace

std::unique_ptr<Model> load_in_tensorflow(const fs::path& folder, const Description& description,
                                          const SessionOptions& options) {
  start_tensorflow_once(options);
  return std::make_unique<TensorFlowModel>(folder, description, options);
}

}  // namespace tfgraft::server
