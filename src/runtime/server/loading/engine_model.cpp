#include "runtime/server/loading/engine_model.h"

#include <algorithm>

#include "runtime/standalone/model.h"

namespace tfgraft::server {
namespace {

namespace fs = std::filesystem;

/// Where a signature and its ports lie among the engine's entry points.
struct Binding {
  size_t entry_point;
  /// For each input of the entry point: its place in the signature.
  std::vector<size_t> inputs;
  /// For each output of the signature: its place in the entry point.
  std::vector<size_t> outputs;
};

using Bindings = std::map<std::string, Binding>;

DType dtype_of(const native::IndexedPort& port) { return static_cast<DType>(native::dtype_of(port.type)); }
DType dtype_of(const Port& port) { return port.type; }

/// For each of `ports`, the place among `others` of the one with its key and type. Nothing if the two lists differ.
std::optional<std::vector<size_t>> places_among(const auto& ports, const auto& others) {
  std::vector<size_t> places;
  for (const auto& port : ports) {
    const auto found = std::ranges::find_if(
        others, [&](const auto& other) { return other.key == port.key && dtype_of(other) == dtype_of(port); });
    if (found == others.end()) return std::nullopt;
    places.push_back(found - others.begin());
  }
  return places.size() == others.size() ? std::optional(places) : std::nullopt;
}

Bindings bindings_of(const Description& description, const std::vector<native::EntryPoint>& entry_points) {
  Bindings bindings;
  for (const auto& [name, signature] : description.signatures) {
    const auto found = std::ranges::find_if(entry_points, [&name = name](const native::EntryPoint& each) {
      return each.name == name && each.method.empty();
    });
    if (found == entry_points.end()) throw NeedsTensorFlow("the signature '" + name + "' is not wholly native");
    const auto inputs = places_among(found->inputs, signature.inputs);
    const auto outputs = places_among(signature.outputs, found->outputs);
    if (!inputs || !outputs) throw NeedsTensorFlow("the signature '" + name + "' has other ports in the index");
    bindings[name] = {static_cast<size_t>(found - entry_points.begin()), *inputs, *outputs};
  }
  return bindings;
}

class EngineModel : public Model {
 public:
  EngineModel(const fs::path& folder, int threads, Bindings bindings)
      : model_(folder, {.threads = threads}), bindings_(std::move(bindings)) {}

  const char* runtime() const override { return "tfgraft"; }

  Tensors run(const Call& call) override {
    const Binding& binding = bindings_.at(call.signature.name);
    std::vector<std::vector<native::Text>> texts(call.inputs.size());
    std::vector<runtime::Buffer> inputs;
    for (const size_t place : binding.inputs) {
      const Tensor& input = call.inputs[place];
      for (const std::string& each : input.strings) texts[place].push_back(native::Text::of(each));
      char* data =
          texts[place].empty() ? const_cast<char*>(input.bytes.data()) : reinterpret_cast<char*>(texts[place].data());
      inputs.push_back({input.sizes, data});
    }

    const std::vector<native::IndexedPort>& ports = model_.entry_points()[binding.entry_point].outputs;
    Tensors all(ports.size());
    const auto allocate = [&](size_t output, const Sizes& sizes) {
      all[output] = {dtype_of(ports[output]), sizes};
      all[output].bytes.resize(all[output].count() * native::width_of(ports[output].type));
      return all[output].bytes.data();
    };
    native::CallScope scope(call.deadline == kNoDeadline ? std::nullopt : std::optional(call.deadline));
    model_.run(binding.entry_point, inputs, std::cref(allocate), scope);

    Tensors results;
    for (const size_t output : call.outputs) {
      Tensor& result = results.emplace_back(std::move(all[binding.outputs[output]]));
      if (result.type == DType::String) copy_strings(result);
    }
    return results;
  }

 private:
  /// The engine has filled the bytes with views, which last only as long as the call's scope.
  static void copy_strings(Tensor& tensor) {
    for (int64_t i = 0; i < tensor.count(); ++i) tensor.strings.emplace_back(tensor.at<native::Text>(i).view());
    tensor.bytes.clear();
  }

  standalone::Model model_;
  Bindings bindings_;
};

}  // namespace

std::unique_ptr<Model> load_on_engine(const fs::path& folder, const Description& description, int threads) {
  // Only the binary graph can show that the index is still this model's.
  if (!fs::exists(folder / native::kGraphFile)) throw NeedsTensorFlow("its graph is text");
  native::ModelIndex index;
  try {
    index = standalone::read_index(folder);
  } catch (const standalone::IndexIsOfNoUse& reason) {
    throw NeedsTensorFlow(reason.what());
  }
  return std::make_unique<EngineModel>(folder, threads, bindings_of(description, index.entry_points));
}

}  // namespace tfgraft::server
