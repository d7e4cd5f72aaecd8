#include "runtime/server/protocol/saved_model.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "runtime/server/protocol/messages.h"
#include "tfgraft/support/files.h"

namespace tfgraft::server {
namespace {

proto::SavedModel read_saved_model(const fs::path& folder) {
  proto::SavedModel model;
  const fs::path binary = folder / "saved_model.pb";
  const fs::path text = folder / "saved_model.pbtxt";
  if (fs::exists(binary)) {
    if (!model.ParseFromString(read_limited_file(binary)))
      refuse(Code::DataLoss, "{} is not a SavedModel", binary.string());
  } else if (fs::exists(text)) {
    read_text_message(text, model, /*skips_unknown_fields=*/true);
  } else {
    refuse(Code::NotFound, "{} has no saved_model.pb", folder.string());
  }
  return model;
}

std::vector<Port> ports_of(const google::protobuf::Map<std::string, proto::TensorInfo>& infos) {
  // A reference to a variable has the number of its type plus this.
  constexpr int kReferenceOffset = 100;
  std::vector<Port> ports;
  for (const auto& [key, info] : infos)
    ports.push_back({key, static_cast<DType>(info.dtype() % kReferenceOffset), info.name()});
  std::ranges::sort(ports, {}, &Port::key);
  return ports;
}

Signature signature_of(const std::string& name, proto::SignatureDef given) {
  Signature signature{name, given.method_name(), ports_of(given.inputs()), ports_of(given.outputs())};
  int64_t spare_bytes = kMostExpandedBytes;
  for (Port& input : signature.inputs) {
    if (given.defaults().contains(input.key))
      input.default_value = take_tensor(given.mutable_defaults()->at(input.key), input.key, spare_bytes);
  }
  return signature;
}

Description description_of(const proto::SavedModel::MetaGraph& graph) {
  Description description;
  for (const auto& [name, given] : graph.signature_def()) {
    // These name ops that load or train the model, and no client may run those.
    if (name != "__saved_model_init_op" && name != "__saved_model_train_op")
      description.signatures[name] = signature_of(name, given);
  }
  proto::SignatureDefMap listed;
  *listed.mutable_signature_def() = graph.signature_def();
  description.encoded = listed.SerializeAsString();
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  if (!google::protobuf::util::MessageToJsonString(listed, &description.json, options).ok())
    refuse(Code::DataLoss, "its signatures cannot be written as JSON");
  return description;
}

}  // namespace

Description read_description(const fs::path& folder, const std::vector<std::string>& tags) {
  const proto::SavedModel model = read_saved_model(folder);
  std::string others;
  for (const proto::SavedModel::MetaGraph& graph : model.meta_graphs()) {
    const auto& own = graph.meta_info_def().tags();
    if (std::set(own.begin(), own.end()) == std::set(tags.begin(), tags.end())) return description_of(graph);
    others += " {";
    for (const std::string& tag : own) others += (others.back() == '{' ? "" : ",") + tag;
    others += '}';
  }
  refuse(Code::NotFound, "{} has no meta graph with the tags of --saved_model_tags; it has{}", folder.string(),
         others.empty() ? " none" : others);
}

std::string session_config(int intra_op_threads, int inter_op_threads) {
  proto::SessionConfig config;
  config.set_intra_op_parallelism_threads(intra_op_threads);
  config.set_inter_op_parallelism_threads(inter_op_threads);
  return config.SerializeAsString();
}

std::string run_options(std::chrono::milliseconds timeout) {
  proto::RunOptions options;
  options.set_timeout_in_ms(timeout.count());
  return options.SerializeAsString();
}

}  // namespace tfgraft::server
