#pragma once

#include "runtime/server/core/repository.h"
#include "tfgraft/support/files.h"

namespace tfgraft::server {

class FunctionModel : public Model {
 public:
  explicit FunctionModel(std::function<Tensors(const Call&)> function) : function_(std::move(function)) {}
  const char* runtime() const override { return "a test"; }
  Tensors run(const Call& call) override { return function_(call); }

 private:
  std::function<Tensors(const Call&)> function_;
};

inline Tensor floats(Sizes sizes, const std::vector<float>& values) {
  Tensor tensor{DType::Float32, std::move(sizes)};
  for (const float value : values) tensor.push(value);
  return tensor;
}

/// Each output is the input at its position.
inline Tensors echo(const Call& call) {
  Tensors outputs;
  for (const size_t output : call.outputs) outputs.push_back(call.inputs.at(output));
  return outputs;
}

inline Signature echo_signature(const std::string& name, const std::map<std::string, DType>& types) {
  Signature signature{.name = name, .has_independent_rows = true};
  for (const auto& [key, type] : types) signature.inputs.push_back({key, type, key + ":0"});
  signature.outputs = signature.inputs;
  return signature;
}

/// A signature named after each type echoes an "x" of that type, and "pair" and "binary" echo other inputs. "measure"
/// takes Examples, and gives the length of each as its one score and as its output.
inline std::shared_ptr<Version> echo_version(const std::string& name, int64_t number) {
  std::vector<Signature> all{echo_signature("serving_default", {{"x", DType::Float32}}),
                             echo_signature("pair", {{"id", DType::Int32}, {"text", DType::String}}),
                             echo_signature("binary", {{"x_bytes", DType::String}}),
                             {"measure",
                              "",
                              {{"inputs", DType::String, "i:0"}},
                              {{"outputs", DType::Float32, "o:0"}, {"scores", DType::Float32, "s:0"}}}};
  for (int type = 1; type <= static_cast<int>(DType::UInt64); ++type)
    all.push_back(echo_signature(name_of(static_cast<DType>(type)), {{"x", static_cast<DType>(type)}}));
  Description description{.json = "{}"};
  for (const Signature& each : all) description.signatures[each.name] = each;
  const auto run = [](const Call& call) {
    if (call.signature.name != "measure") return echo(call);
    std::vector<float> lengths;
    for (const std::string& example : call.inputs.front().strings)
      lengths.push_back(static_cast<float>(example.size()));
    return Tensors(call.outputs.size(), floats({std::ssize(lengths), 1}, lengths));
  };
  return std::make_shared<Version>(name, number, description, std::make_unique<FunctionModel>(run));
}

/// Serves an echo_version as version 1 of the model "m".
struct EchoRepository {
  EchoRepository(const Repository::Load& load = [](const std::string& name, int64_t number,
                                                   const fs::path&) { return echo_version(name, number); })
      : repository(load, {.allows_early_labels = true}) {
    fs::create_directory(folder.path() / "1");
    repository.configure({{.name = "m", .base_path = folder.path(), .labels = {{"a b", 1}}}});
    repository.update();
  }

  ScratchFolder folder;
  Repository repository;
  Gate gate{1, 0};
};

}  // namespace tfgraft::server
