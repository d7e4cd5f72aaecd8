#pragma GCC visibility push(default)
#include "runtime/c_api/tfgraft_runtime.h"
#pragma GCC visibility pop

#include <cstdlib>
#include <cstring>
#include <deque>
#include <utility>

#include "engine/cpu/packed_weights.h"
#include "engine/cuda/memory.h"
#include "engine/plan/layout.h"
#include "engine/system/pool.h"
#include "runtime/standalone/model.h"

namespace tfgraft::standalone {
namespace {

using native::Code;
using native::CodedError;
using native::require;
using native::Text;

static_assert(sizeof(tfgraft_string) == sizeof(Text) && offsetof(tfgraft_string, size) == offsetof(Text, size));

struct Signature : tfgraft_signature {
  Model* model;
  size_t position;
  std::vector<tfgraft_port> ports;
};

std::string& last_error() {
  thread_local std::string message;
  return message;
}

tfgraft_code catching_errors(const auto& call) {
  try {
    call();
    return TFGRAFT_OK;
  } catch (const std::exception& error) {
    last_error() = native::message_of(error);
    return static_cast<tfgraft_code>(native::code_of(error));
  }
}

void describe(Model& model, size_t position, Signature& signature) {
  const EntryPoint& entry_point = model.entry_points()[position];
  for (const auto* ports : {&entry_point.inputs, &entry_point.outputs}) {
    for (const native::IndexedPort& port : *ports) {
      signature.ports.push_back({port.key.c_str(), dtype_of(port.type),
                                 port.sizes ? static_cast<int32_t>(port.sizes->size()) : -1,
                                 port.sizes ? port.sizes->data() : nullptr});
    }
  }
  static_cast<tfgraft_signature&>(signature) = {
      .name = entry_point.name.c_str(),
      .input_count = entry_point.inputs.size(),
      .inputs = signature.ports.data(),
      .output_count = entry_point.outputs.size(),
      .outputs = signature.ports.data() + entry_point.inputs.size(),
      .method = entry_point.method.empty() ? nullptr : entry_point.method.c_str()};
  signature.model = &model;
  signature.position = position;
}

bool is_aligned(const void* data, native::Type type) {
  return reinterpret_cast<uintptr_t>(data) % std::min<int64_t>(width_of(type), alignof(int64_t)) == 0;
}

/// Nothing for 0.
std::optional<native::DeviceKind> device_numbered(int32_t number) {
  require(number >= 0 && number <= TFGRAFT_CUDA, "a device is not a tfgraft_device");
  if (number == 0) return std::nullopt;
  return number == TFGRAFT_CUDA ? native::DeviceKind::Cuda : native::DeviceKind::Cpu;
}

/// Throws unless a tensor that claims to be on the GPU can be.
bool is_on_gpu(const tfgraft_tensor& tensor, const native::IndexedPort& port) {
  if (device_numbered(tensor.device) != native::DeviceKind::Cuda) return false;
  if (port.type == native::Type::String)
    throw std::invalid_argument("'" + port.key + "' holds strings, which cannot be on the GPU");
  if (tensor.data && !native::lies_on_gpu(tensor.data))
    throw std::invalid_argument("'" + port.key + "' is not in the memory of the first GPU that CUDA shows");
  return true;
}

bool has_tensor_on_gpu(std::span<const tfgraft_tensor> tensors, const std::vector<native::IndexedPort>& ports) {
  bool has_any = false;
  for (size_t i = 0; i < tensors.size(); ++i) has_any |= is_on_gpu(tensors[i], ports[i]);
  return has_any;
}

Buffer input_buffer(const tfgraft_tensor& tensor, const native::IndexedPort& port) {
  const auto reject = [&](const std::string& fault) {
    throw std::invalid_argument("the input '" + port.key + "' " + fault);
  };
  if (tensor.type != dtype_of(port.type)) reject(std::string("must be ") + name_of(port.type));
  if (tensor.rank < 0 || tensor.rank > TFGRAFT_MAX_RANK) reject("has a rank that is not from 0 to 16");
  Buffer buffer{{tensor.sizes, tensor.sizes + tensor.rank}, static_cast<char*>(tensor.data)};
  if (!tensor.data && std::ranges::count(buffer.sizes, 0) == 0) reject("has no data");
  if (!is_aligned(tensor.data, port.type)) reject("is not aligned for its type");
  return buffer;
}

/// Points the buffer of each input that lies on the GPU at a copy in the host's memory, and returns the copies.
std::vector<std::vector<char>> fetch_from_gpu(std::span<const tfgraft_tensor> inputs,
                                              const std::vector<native::IndexedPort>& ports,
                                              std::span<Buffer> buffers) {
  std::vector<std::vector<char>> copies;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].device != TFGRAFT_CUDA) continue;
    const int64_t bytes = native::count_of(buffers[i].sizes) * width_of(ports[i].type);
    buffers[i].data = copies.emplace_back(bytes).data();
    native::copy_with_gpu(buffers[i].data, inputs[i].data, bytes);
  }
  return copies;
}

/// The outputs of one call. Numbers go straight to their buffers. Strings wait here until their bytes can be counted.
class Outputs {
 public:
  /// With `needs_host_memory`, those that belong on the GPU wait here too.
  Outputs(std::span<tfgraft_tensor> tensors, const std::vector<native::IndexedPort>& ports, bool needs_host_memory)
      : tensors_(tensors), ports_(ports), needs_host_memory_(needs_host_memory) {}
  Outputs(const Outputs&) = delete;
  Outputs& operator=(const Outputs&) = delete;
  ~Outputs() {
    for (tfgraft_tensor* tensor : allocated_)
      (tensor->device == TFGRAFT_CUDA ? tfgraft_free_on_gpu : tfgraft_free)(std::exchange(tensor->data, nullptr));
  }

  char* allocate(size_t output, const Sizes& sizes) {
    const native::Type type = ports_[output].type;
    tfgraft_tensor& tensor = tensors_[output];
    if (sizes.size() > TFGRAFT_MAX_RANK)
      throw CodedError(Code::Unimplemented, "the output '" + ports_[output].key + "' has more than 16 axes");
    tensor.type = dtype_of(type);
    tensor.rank = static_cast<int32_t>(sizes.size());
    std::ranges::copy(sizes, tensor.sizes);
    const size_t count = runtime::element_count(sizes);
    if (needs_host_memory_ && tensor.device == TFGRAFT_CUDA)
      return for_gpu_.emplace_back(output, count * width_of(type)).second.data();
    if (type != native::Type::String) return room_for(output, count * width_of(type));
    return reinterpret_cast<char*>(strings_.emplace_back(output, count).second.data());
  }

  void finish() {
    for (const auto& [output, texts] : strings_) copy_strings(output, texts);
    for (const auto& [output, bytes] : for_gpu_)
      native::copy_with_gpu(room_for(output, bytes.size()), bytes.data(), std::ssize(bytes));
    if (!shortfall_.empty()) throw CodedError(Code::OutOfRange, shortfall_);
    allocated_.clear();
  }

 private:
  char* room_for(size_t output, size_t bytes) {
    tfgraft_tensor& tensor = tensors_[output];
    const size_t capacity = std::exchange(tensor.bytes, bytes);
    if (!tensor.data) {
      allocated_.push_back(&tensor);
      tensor.data = tensor.device == TFGRAFT_CUDA ? native::allocate_on_gpu(static_cast<int64_t>(bytes))
                                                  : std::malloc(std::max<size_t>(bytes, 1));
      if (!tensor.data) throw std::bad_alloc();
    } else if (capacity < bytes) {
      // The call goes on, so that it changes the model's state as any other does, and finds the sizes of all outputs.
      shortfall_ = "the output '" + ports_[output].key + "' takes " + std::to_string(bytes) +
                   " bytes, and its buffer has " + std::to_string(capacity);
      return spares_.emplace_back(bytes).data();
    }
    require(is_aligned(tensor.data, ports_[output].type), "the buffer of an output is not aligned for its type");
    return static_cast<char*>(tensor.data);
  }

  void copy_strings(size_t output, const std::vector<Text>& texts) {
    size_t bytes = texts.size() * sizeof(Text);
    for (const Text& text : texts) bytes += text.size;
    auto* elements = reinterpret_cast<Text*>(room_for(output, bytes));
    auto* next = reinterpret_cast<char*>(elements + texts.size());
    for (const Text& text : texts) {
      *elements++ = {next, text.size};
      next += text.view().copy(next, text.size);
    }
  }

  std::span<tfgraft_tensor> tensors_;
  const std::vector<native::IndexedPort>& ports_;
  bool needs_host_memory_;
  std::vector<tfgraft_tensor*> allocated_;
  std::vector<std::pair<size_t, std::vector<char>>> for_gpu_;
  std::vector<std::pair<size_t, std::vector<Text>>> strings_;
  std::vector<std::vector<char>> spares_;
  std::string shortfall_;
};

std::optional<native::CallScope::Clock::time_point> deadline_after(double seconds) {
  constexpr double kForever = 1e9;
  require(seconds >= 0, "the timeout is negative, or not a number");
  if (seconds == 0 || seconds > kForever) return std::nullopt;
  return native::CallScope::Clock::now() +
         std::chrono::duration_cast<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
}

void run(const Signature& signature, std::span<const tfgraft_tensor> inputs, std::span<tfgraft_tensor> outputs,
         double timeout_seconds) {
  const EntryPoint& entry_point = signature.model->entry_points()[signature.position];
  if (inputs.size() != signature.input_count || outputs.size() != signature.output_count) {
    throw std::invalid_argument("'" + entry_point.name + "' has " + std::to_string(signature.input_count) +
                                " inputs and " + std::to_string(signature.output_count) + " outputs");
  }
  std::vector<Buffer> buffers;
  buffers.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) buffers.push_back(input_buffer(inputs[i], entry_point.inputs[i]));
  native::CallScope scope(deadline_after(timeout_seconds));
  const bool has_input_on_gpu = has_tensor_on_gpu(inputs, entry_point.inputs);
  const bool uses_gpu_memory = has_tensor_on_gpu(outputs, entry_point.outputs) || has_input_on_gpu;
  if (uses_gpu_memory) native::await_default_stream();
  const bool needs_host_memory = uses_gpu_memory && !signature.model->takes_gpu_memory(signature.position);
  std::vector<std::vector<char>> fetched;
  if (needs_host_memory) fetched = fetch_from_gpu(inputs, entry_point.inputs, buffers);
  Outputs results(outputs, entry_point.outputs, needs_host_memory);
  const auto allocate = [&](size_t output, const Sizes& sizes) { return results.allocate(output, sizes); };
  signature.model->run(signature.position, buffers, allocate, scope);
  results.finish();
}

Options options_from(const tfgraft_options* given) {
  if (!given) return {};
  require(given->size >= sizeof(size_t) && given->size <= sizeof(tfgraft_options),
          "the options' size is not that of a tfgraft_options which this library knows");
  tfgraft_options known{};
  std::memcpy(&known, given, given->size);
  constexpr int kMostThreads = 4096;
  require(known.threads >= 0 && known.threads <= kMostThreads, "the number of threads is not from 0 to 4096");
  return {.threads = known.threads, .device = device_numbered(known.device)};
}

}  // namespace
}  // namespace tfgraft::standalone

using namespace tfgraft::standalone;

struct tfgraft_model {  // NOLINT(readability-identifier-naming): the C header names it.
  tfgraft_model(const char* folder, const Options& options) : model(folder, options) {
    for (size_t i = 0; i < model.entry_points().size(); ++i) describe(model, i, signatures.emplace_back());
  }

  Model model;
  std::deque<Signature> signatures;
};

int32_t tfgraft_runtime_version() { return TFGRAFT_RUNTIME_VERSION; }

const char* tfgraft_error() { return last_error().c_str(); }

tfgraft_code tfgraft_open(const char* folder, const tfgraft_options* options, tfgraft_model** model) {
  return catching_errors([&] {
    require(model != nullptr, "there is no place for the model");
    *model = nullptr;
    require(folder != nullptr, "the folder is NULL");
    *model = new tfgraft_model(folder, options_from(options));
  });
}

void tfgraft_close(tfgraft_model* model) { delete model; }

size_t tfgraft_signature_count(const tfgraft_model* model) { return model ? model->signatures.size() : 0; }

const tfgraft_signature* tfgraft_signature_at(const tfgraft_model* model, size_t position) {
  return position < tfgraft_signature_count(model) ? &model->signatures[position] : nullptr;
}

const tfgraft_signature* tfgraft_find_signature(const tfgraft_model* model, const char* name) {
  for (size_t i = 0; name && i < tfgraft_signature_count(model); ++i) {
    if (std::strcmp(model->signatures[i].name, name) == 0) return &model->signatures[i];
  }
  return nullptr;
}

tfgraft_code tfgraft_run(const tfgraft_signature* signature, const tfgraft_tensor* inputs, size_t input_count,
                         tfgraft_tensor* outputs, size_t output_count, double timeout_seconds) {
  return catching_errors([&] {
    require(signature && (inputs || input_count == 0) && (outputs || output_count == 0),
            "the signature, the inputs or the outputs are NULL");
    run(static_cast<const Signature&>(*signature), {inputs, input_count}, {outputs, output_count}, timeout_seconds);
  });
}

void tfgraft_free(void* data) { std::free(data); }

void tfgraft_free_on_gpu(void* data) { tfgraft::native::free_on_gpu(data); }

void tfgraft_set_spin_microseconds(int64_t microseconds) {
  constexpr int64_t kLongest = 3'600'000'000;
  tfgraft::native::set_longest_spin(std::chrono::microseconds(std::clamp<int64_t>(microseconds, 0, kLongest)));
}

int64_t tfgraft_packed_bytes() { return tfgraft::native::packed_weight_bytes(); }
