#include "runtime/server/core/version.h"

#include <algorithm>

#include "runtime/buffer.h"
#include "runtime/server/core/metrics.h"

namespace tfgraft::server {
namespace {

constexpr std::string_view kPredictMethod = "tensorflow/serving/predict";

std::string keys_of(const std::vector<Port>& ports) {
  std::string keys;
  for (const Port& port : ports) keys += (keys.empty() ? "" : ", ") + port.key;
  return keys.empty() ? "none" : keys;
}

void require_dense(const Port& port) {
  if (port.tensor.empty()) reject("'{}' is a sparse or ragged tensor, which Serving's protocol cannot carry", port.key);
}

Tensors ordered_inputs(const Signature& signature, NamedTensors given) {
  for (const auto& [key, tensor] : given) input_named(signature, key);
  Tensors inputs;
  for (const Port& port : signature.inputs) {
    require_dense(port);
    const auto found = given.find(port.key);
    if (found == given.end() && !port.default_value) reject("the request lacks the input '{}'", port.key);
    const Tensor& input =
        inputs.emplace_back(found == given.end() ? Tensor(*port.default_value) : std::move(found->second));
    if (input.type != port.type)
      reject("the input '{}' must be {}, but is {}", port.key, name_of(port.type), name_of(input.type));
  }
  return inputs;
}

std::vector<size_t> output_positions(const Signature& signature, const std::vector<std::string>& wanted) {
  std::vector<size_t> positions;
  for (const std::string& key : wanted) {
    const size_t position = std::ranges::find(signature.outputs, key, &Port::key) - signature.outputs.begin();
    if (position == signature.outputs.size())
      reject("the signature has no output '{}'; it has {}", key, keys_of(signature.outputs));
    if (std::ranges::count(positions, position) > 0) reject("the output '{}' is asked for twice", key);
    positions.push_back(position);
  }
  for (size_t i = 0; wanted.empty() && i < signature.outputs.size(); ++i) positions.push_back(i);
  for (const size_t position : positions) require_dense(signature.outputs[position]);
  std::ranges::sort(positions);
  return positions;
}

/// Two encoded messages, one after the other, read as their merger.
Tensor tensor_of(const Examples& examples) {
  if (examples.list.empty()) reject("the request has no examples");
  if (std::ssize(examples.context) > kMostExpandedBytes / std::ssize(examples.list))
    reject("with its context in each example, the request is past the limit of {} MiB", kMostExpandedBytes >> 20);
  Tensor tensor{DType::String, {std::ssize(examples.list)}};
  for (const std::string& example : examples.list) tensor.strings.push_back(examples.context + example);
  return tensor;
}

[[noreturn]] void reject_output(const std::string& key, const Tensor& output, std::string_view wanted) {
  reject("the output '{}' must be {}, but is {} {}", key, wanted, name_of(output.type),
         runtime::describe(output.sizes));
}

}  // namespace

std::string describe_version(std::string_view name, int64_t number) {
  return fmt::format("model '{}' version {}", name, number);
}

const Port& input_named(const Signature& signature, std::string_view key) {
  const auto found = std::ranges::find(signature.inputs, key, &Port::key);
  if (found == signature.inputs.end())
    reject("the signature has no input '{}'; it has {}", key, keys_of(signature.inputs));
  require_dense(*found);
  return *found;
}

Version::Version(std::string name, int64_t number, Description description, std::unique_ptr<Model> model)
    : name_(std::move(name)), number_(number), description_(std::move(description)), model_(std::move(model)) {}

void Version::enable_batching(BatchingOptions options, Gate& runs) {
  batcher_.emplace(*model_, std::move(options), runs, describe_version(name_, number_));
}

const Signature& Version::signature(std::string_view name, Code if_missing) const {
  if (name.empty()) name = kDefaultSignature;
  const auto found = description_.signatures.find(name);
  if (found == description_.signatures.end())
    refuse(if_missing, "{} has no signature '{}'", describe_version(name_, number_), name);
  return found->second;
}

NamedTensors Version::run(const char* api, const Call& call) {
  const Clock::time_point start = Clock::now();
  if (start > call.deadline) refuse(Code::DeadlineExceeded, "the request ran out of time before the model was called");
  Tensors results = batcher_ ? batcher_->run(call) : model_->run(call);
  metrics().runtime_latency.record_microseconds_since(start, {name_, api, model_->runtime()});
  NamedTensors outputs;
  for (size_t i = 0; i < results.size(); ++i)
    outputs[call.signature.outputs[call.outputs[i]].key] = std::move(results[i]);
  return outputs;
}

NamedTensors Version::predict(const Signature& signature, NamedTensors inputs, const std::vector<std::string>& wanted,
                              Deadline deadline) {
  const std::string& method = signature.method;
  if (checks_methods_ && method != kPredictMethod && method != kClassifyMethod && method != kRegressMethod)
    reject("the signature '{}' has the method '{}', which is none of Serving's", signature.name, method);
  return run("Predict",
             {signature, ordered_inputs(signature, std::move(inputs)), output_positions(signature, wanted), deadline});
}

/// Fetches those of `outputs` that the signature has.
NamedTensors Version::run_examples(const char* api, std::string_view method, std::string_view signature_name,
                                   const Examples& examples, const std::vector<std::string>& outputs,
                                   Deadline deadline) {
  const Signature& called = signature(signature_name, Code::InvalidArgument);
  if (checks_methods_ && called.method != method)
    reject("the signature '{}' has the method '{}', and not '{}'", called.name, called.method, method);
  std::vector<std::string> wanted;
  for (const Port& port : called.outputs) {
    if (std::ranges::count(outputs, port.key) > 0) wanted.push_back(port.key);
  }
  if (called.inputs.size() != 1 || called.inputs.front().key != "inputs" || wanted.empty()) {
    reject("{} needs a signature from 'inputs' to '{}', but '{}' is from {} to {}", api, outputs.front(), called.name,
           keys_of(called.inputs), keys_of(called.outputs));
  }
  NamedTensors inputs;
  inputs["inputs"] = tensor_of(examples);
  metrics().examples.record({name_}, static_cast<double>(examples.list.size()));
  return run(api, {called, ordered_inputs(called, std::move(inputs)), output_positions(called, wanted), deadline});
}

Classifications Version::classify(std::string_view signature_name, const Examples& examples, Deadline deadline) {
  const NamedTensors outputs =
      run_examples("Classify", kClassifyMethod, signature_name, examples, {"scores", "classes"}, deadline);
  const Sizes& sizes = outputs.begin()->second.sizes;
  Classifications all(examples.list.size());
  for (const auto& [key, output] : outputs) {
    const DType type = key == "scores" ? DType::Float32 : DType::String;
    if (output.type != type || output.sizes != sizes || sizes.size() != 2 || sizes[0] != std::ssize(all))
      reject_output(key, output, name_of(type) + " [examples, classes]");
    int64_t position = 0;
    for (std::vector<Class>& classes : all) {
      classes.resize(sizes[1]);
      for (Class& each : classes) {
        if (type == DType::String) each.label = output.strings[position];
        if (type == DType::Float32) each.score = output.at<float>(position);
        ++position;
      }
    }
  }
  return all;
}

std::vector<float> Version::regress(std::string_view signature_name, const Examples& examples, Deadline deadline) {
  const Tensor output =
      run_examples("Regress", kRegressMethod, signature_name, examples, {"outputs"}, deadline).at("outputs");
  const int64_t rows = std::ssize(examples.list);
  if (output.type != DType::Float32 || (output.sizes != Sizes{rows} && output.sizes != Sizes{rows, 1}))
    reject_output("outputs", output, "float32 [examples] or [examples, 1]");
  std::vector<float> values;
  for (int64_t i = 0; i < rows; ++i) values.push_back(output.at<float>(i));
  return values;
}

}  // namespace tfgraft::server
