#include "tfgraft/execution/examples.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <random>

#include "tfgraft/ir/error.h"
#include "tfgraft/ops/signature.h"
#include "tfgraft/passes/interface.h"

namespace tfgraft {
namespace {

constexpr int64_t kMostMadeUpElements = int64_t{1} << 27;

/// NumPy makes float64 and int64 unless told otherwise, so numbers are converted where that keeps their meaning.
Tensor fit_to_port(const Tensor& sample, const Port& port, const std::string& file) {
  if (!port.shape.admits(sample.dims())) {
    throw BadInput("--samples {}: '{}' has the shape {}, but the input is {}", file, port.key,
                   to_string(Shape{sample.dims()}), to_string(port.shape));
  }
  if (sample.dtype() == port.dtype || port.dtype == DType::Unknown) return sample;
  if (sample.is_real() && byte_width(port.dtype) > 0 && Tensor::from_bytes(port.dtype, {}, "").is_real()) {
    const std::vector<double> numbers = sample.doubles();
    const Tensor converted = Tensor::from_doubles(port.dtype, sample.dims(), numbers);
    if (is_float(port.dtype) || converted.doubles() == numbers) return converted;
  }
  throw BadInput("--samples {}: '{}' is {}, but the input is {}", file, port.key, long_name(sample.dtype()),
                 long_name(port.dtype));
}

bool has_default(const Graph& graph, const std::string& tensor) {
  return graph.find_value(tensor).node->op() == "PlaceholderWithDefault";
}

/// Nothing unless the samples name all that the signature needs, and at least one of its inputs.
std::optional<Example> sampled_example(const Model& model, const Signature& signature, const NamedTensors& samples,
                                       const std::string& file) {
  std::vector<std::pair<const Port*, Tensor>> matched;
  for (const Port& port : signature.inputs) {
    const auto found = std::ranges::find_if(samples, [&](const auto& entry) { return names_port(port, entry.first); });
    if (port.tensors.size() != 1 || (found == samples.end() && !has_default(model.graph, port.tensors.front())))
      return std::nullopt;
    matched.emplace_back(&port, found == samples.end() ? Tensor() : found->second);
  }
  if (std::ranges::none_of(matched, [](const auto& entry) { return static_cast<bool>(entry.second); }))
    return std::nullopt;
  Example example{.signature = signature.name, .source = file};
  for (const auto& [port, sample] : matched)
    example.inputs.push_back(sample ? fit_to_port(sample, *port, file) : sample);
  return example;
}

/// The size of the last axis that the first layer's weights are made for; -1 if there is no such layer.
int64_t expected_depth(Value input) {
  constexpr int kFarthestLayer = 8;
  for (int step = 0; step < kFarthestLayer && !input.uses().empty(); ++step) {
    const Node& reader = *input.uses().front().user;
    if (reader.num_outputs() == 0) break;
    const bool is_layer = reader.op().is_any({"Conv2D", "DepthwiseConv2dNative", "MatMul"}) && reader.input(0) == input;
    const Tensor weights = is_layer ? literal_value(reader.input(1)) : Tensor();
    if (weights && weights.rank() >= 2) return weights.dims().end()[reader.flag("transpose_b") ? -1 : -2];
    input = reader.output();
  }
  return -1;
}

Example made_up_example(const Model& model, const Signature& signature) {
  Example example{signature.name};
  for (const Port& port : signature.inputs) {
    for (const std::string& tensor : port.tensors) {
      const Value value = model.graph.find_value(tensor);
      Shape shape = port.tensors.size() == 1 ? port.shape : Shape();
      if (value.node->op() == "Placeholder" && value.node->attr<Shape>("shape").dims)
        shape = value.node->attr<Shape>("shape");
      example.inputs.push_back(has_default(model.graph, tensor) ? Tensor()
                                                                : made_up_tensor(value, shape, example.inputs.size()));
    }
  }
  return example;
}

}  // namespace

Tensor made_up_tensor(Value input, const Shape& shape, uint32_t seed) {
  const DType dtype = base_type(input.dtype());
  Ints dims = shape.dims.value_or(Ints());
  if (!dims.empty() && dims.back() < 0) dims.back() = expected_depth(input);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    // Two rows show a batch mistaken for a single row, and 64 pixels survive most networks' strides.
    if (dims[axis] < 0) dims[axis] = axis == 0 ? 2 : 64 / (dims.size() > 4 ? 4 : 1);
  }
  const auto count = checked_product(dims);
  if (!count || *count > kMostMadeUpElements) return {};
  if (dtype == DType::String) return Tensor::from_strings(dims, {});
  if (byte_width(dtype) == 0) return {};
  const Tensor zeros = Tensor::from_bytes(dtype, dims, "");
  if (!zeros.is_real()) return zeros;
  std::mt19937 random(seed);
  std::vector<double> numbers(*count);
  for (double& number : numbers) {
    const auto bits = random();
    number = is_float(dtype) ? static_cast<double>(bits >> 8U) / (1U << 24U)
                             : static_cast<double>(bits % (dtype == DType::U8 ? 256 : 2));
  }
  return Tensor::from_doubles(dtype, dims, numbers);
}

std::vector<Example> make_examples(const Model& model, const std::vector<std::filesystem::path>& samples,
                                   TensorFlow& tensorflow) {
  std::vector<Example> examples;
  for (const auto& file : samples) {
    const NamedTensors arrays = tensorflow.read_samples(file);
    const size_t before = examples.size();
    std::optional<BadInput> misfit;
    std::set<std::string> wanted;
    for (const Signature& signature : model.signatures) {
      for (const Port& port : signature.inputs) wanted.insert(port.key);
      try {
        if (auto example = sampled_example(model, signature, arrays, file)) examples.push_back(std::move(*example));
      } catch (const BadInput& error) {
        // Another signature may use the same key for something else.
        misfit = error;
      }
    }
    if (examples.size() > before) continue;
    if (misfit) throw BadInput("{}", misfit->what());
    const auto name = [](std::string* out, const auto& entry) { out->append(entry.first); };
    throw BadInput("--samples {}: it has the keys {}, but the model's inputs are {}", file.string(),
                   absl::StrJoin(arrays, ", ", name), absl::StrJoin(wanted, ", "));
  }
  for (const Signature& signature : model.signatures) {
    const bool runnable = !signature.name.starts_with("__") && !signature.outputs.empty();
    if (runnable && std::ranges::count(examples, signature.name, &Example::signature) == 0)
      examples.push_back(made_up_example(model, signature));
  }
  return examples;
}

NamedTensors feeds_of(const Signature& signature, const Example& example) {
  NamedTensors feeds;
  auto next = example.inputs.begin();
  for (const Port& port : signature.inputs) {
    for (const std::string& tensor : port.tensors) {
      if (const Tensor& value = *next++) feeds[tensor] = value;
    }
  }
  return feeds;
}

std::vector<std::string> fetches_of(const Signature& signature) {
  std::vector<std::string> fetches;
  for (const Port& port : signature.outputs) fetches.insert(fetches.end(), port.tensors.begin(), port.tensors.end());
  return fetches;
}

const Signature& signature_named(const std::vector<Signature>& signatures, const std::string& name) {
  const auto found = std::ranges::find(signatures, name, &Signature::name);
  if (found == signatures.end()) throw Failure("the rewritten model has no signature '{}'", name);
  return *found;
}

}  // namespace tfgraft
