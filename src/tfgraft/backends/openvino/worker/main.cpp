// tfgraft-openvino REQUEST.json
//
// Compiles cluster.pb in the current folder to program.bin, runs it on the trial inputs if the request has any, and
// describes the outputs in reply.json. A process of its own, because OpenVINO's TensorFlow reader brings a protobuf
// that clashes with others, and so that its crashes and hangs cost only one cluster.

#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "runtime/openvino/checked_runner.h"
#include "runtime/openvino/program.h"
#include "tfgraft/backends/openvino/worker/conversion.h"

namespace tfgraft::worker {
namespace {

using nlohmann::json;

const std::map<std::string, ov::element::Type> kTypes{
    {"float32", ov::element::f32},   {"float64", ov::element::f64}, {"float16", ov::element::f16},
    {"bfloat16", ov::element::bf16}, {"int8", ov::element::i8},     {"int16", ov::element::i16},
    {"int32", ov::element::i32},     {"int64", ov::element::i64},   {"uint8", ov::element::u8},
    {"uint16", ov::element::u16},    {"bool", ov::element::boolean}};

void write(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file << bytes << std::flush;
}

std::vector<std::string> read_tensors(const json& descriptions) {
  std::vector<std::string> tensors;
  for (const json& each : descriptions) {
    std::string& bytes =
        tensors.emplace_back(runtime::element_count(each.at("dims")) * kTypes.at(each.at("dtype")).size(), '\0');
    std::ifstream file(each.at("file").get<std::string>(), std::ios::binary);
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file.seekg(each.at("offset").get<int64_t>()).read(bytes.data(), std::ssize(bytes));
  }
  return tensors;
}

json run_trial(runtime::Runner& runner, const json& descriptions, const ov::Model& model) {
  std::vector<std::string> data = read_tensors(descriptions);
  std::vector<runtime::Buffer> inputs;
  inputs.reserve(data.size());
  for (size_t i = 0; i < data.size(); ++i) inputs.push_back({descriptions[i].at("dims"), data[i].data()});
  std::vector<std::string> outputs(runner.outputs().size());
  json reply = json::array();
  const auto allocate = [&](size_t i, const runtime::Sizes& sizes) {
    const auto type =
        std::ranges::find(kTypes, model.get_output_element_type(i), [](const auto& entry) { return entry.second; });
    reply[i] = {{"dtype", type == kTypes.end() ? "unknown" : type->first},
                {"dims", sizes},
                {"file", std::filesystem::absolute("output-" + std::to_string(i))}};
    outputs[i].resize(runtime::element_count(sizes) * runner.outputs()[i].width);
    return outputs[i].data();
  };
  native::CallScope scope;
  runner.run(inputs, allocate, scope);
  for (size_t i = 0; i < outputs.size(); ++i) write(reply[i].at("file").get<std::string>(), outputs[i]);
  return reply;
}

void serve(const json& request) {
  const std::vector<std::string> weight_data = read_tensors(request.at("weights"));
  const std::vector<std::string_view> weights(weight_data.begin(), weight_data.end());
  std::shared_ptr<ov::Model> fast = convert("cluster.pb", request.at("inputs"), request.at("outputs"), weights);
  std::shared_ptr<ov::Model> guarded = fast->clone();
  if (!add_guards(*guarded, Guards::All)) guarded = nullptr;
  if (request.at("always_keep_nan")) add_guards(*fast, Guards::NanOnly);
  const std::string program = serialize(fast, guarded, weights, request.at("fault").get<std::string>());

  json reply = json::object();
  if (request.contains("trial")) {
    // The trial runs on the same code as the cluster will in the plugin.
    runtime::openvino::CheckedRunner runner(runtime::openvino::load_program(program, weights), {});
    reply["outputs"] = run_trial(runner, request.at("trial"), *fast);
  } else {
    runtime::openvino::compile_for_any_sizes(program, weights, native::thread_count());
  }
  write("program.bin", program);
  write("reply.json", reply.dump());
}

}  // namespace
}  // namespace tfgraft::worker

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw std::invalid_argument("usage: tfgraft-openvino REQUEST.json");
    tfgraft::worker::serve(nlohmann::json::parse(std::ifstream(argv[1])));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
