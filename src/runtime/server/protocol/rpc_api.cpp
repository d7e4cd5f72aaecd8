#include "runtime/server/protocol/rpc_api.h"

#include <algorithm>

#include "runtime/server/core/text.h"
#include "runtime/server/protocol/messages.h"

namespace tfgraft::server {
namespace {

template <class Message>
Message parsed(std::string_view bytes) {
  Message message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) reject("the request is malformed");
  return message;
}

std::string encoded(const google::protobuf::Message& reply) {
  std::string bytes;
  if (!reply.SerializeToString(&bytes)) refuse(Code::ResourceExhausted, "the reply is past protobuf's limit of 2 GiB");
  return bytes;
}

VersionChoice choice_in(const proto::ModelSpec& spec) {
  VersionChoice choice{spec.name()};
  if (spec.has_version()) choice.number = spec.version().value();
  if (spec.has_version_label()) choice.label = spec.version_label();
  return choice;
}

proto::GetModelStatusResponse status_message(const std::vector<VersionStatus>& statuses) {
  proto::GetModelStatusResponse response;
  for (const VersionStatus& each : statuses) {
    proto::GetModelStatusResponse::VersionStatus& added = *response.add_model_version_status();
    added.set_version(each.number);
    added.set_state(static_cast<int32_t>(each.state));
    added.mutable_status()->set_error_code(static_cast<int32_t>(each.code));
    added.mutable_status()->set_error_message(each.message);
  }
  return response;
}

proto::GetModelMetadataResponse metadata_message(const Version& version, const proto::ModelRequest& request) {
  const std::string field = "signature_def";
  if (request.metadata_field().empty() ||
      std::ranges::count(request.metadata_field(), field) < request.metadata_field_size())
    reject("the metadata_field must be '{}'", field);
  proto::GetModelMetadataResponse response;
  *response.mutable_model_spec() = spec_of(version, "");
  google::protobuf::Any& signatures = (*response.mutable_metadata())[field];
  signatures.set_type_url("type.googleapis.com/tensorflow.serving.SignatureDefMap");
  signatures.set_value(version.description().encoded);
  return response;
}

}  // namespace

RpcApi::RpcApi(Repository& repository, Gate& gate, Options options)
    : repository_(repository), gate_(gate), options_(options) {
  // Protobuf would write a line to the log for each malformed request.
  google::protobuf::SetLogHandler(nullptr);
}

std::string RpcApi::answer(Method method, std::string_view request, Deadline deadline,
                           const IsCancelled& is_cancelled) const {
  if (method == Method::ReloadConfig) return reload(request);
  RequestRecord record{"GRPC", std::strrchr(kPaths[static_cast<size_t>(method)], '/') + 1};
  try {
    std::string reply = act(method, request, deadline, is_cancelled, record);
    record.finish(Code::Ok);
    return reply;
  } catch (const std::exception& error) {
    record.finish(code_of(error));
    throw;
  }
}

std::string RpcApi::act(Method method, std::string_view request, Deadline deadline, const IsCancelled& is_cancelled,
                        RequestRecord& record) const {
  const auto counted_choice = [&](const proto::ModelSpec& spec) {
    if (repository_.has_model(spec.name())) record.model = spec.name();
    return choice_in(spec);
  };
  const auto version_for = [&](const proto::ModelSpec& spec) { return repository_.find(counted_choice(spec)); };
  if (method == Method::Status || method == Method::Metadata) {
    const auto message = parsed<proto::ModelRequest>(request);
    if (method == Method::Metadata) return encoded(metadata_message(*version_for(message.model_spec()), message));
    return encoded(status_message(repository_.statuses(counted_choice(message.model_spec()))));
  }

  const Gate::Turn turn(gate_, deadline, std::ssize(request));
  if (is_cancelled()) refuse(Code::Cancelled, "the client gave up while the request waited for its turn");
  if (method == Method::Predict) {
    auto message = parsed<proto::PredictRequest>(request);
    return encoded(predict(*version_for(message.model_spec()), message, options_.writes_tensor_content, deadline));
  }
  if (method == Method::MultiInference) {
    const auto message = parsed<proto::MultiInferenceRequest>(request);
    if (message.tasks().empty()) reject("the request has no tasks");
    return encoded(infer(*version_for(message.tasks(0).model_spec()), message, deadline));
  }
  const auto message = parsed<proto::ExampleRequest>(request);
  const std::shared_ptr<Version> version = version_for(message.model_spec());
  return method == Method::Classify ? encoded(classify(*version, message, deadline))
                                    : encoded(regress(*version, message, deadline));
}

std::string RpcApi::reload(std::string_view request) const {
  if (!options_.allows_reload)
    refuse(Code::PermissionDenied, "the server takes no configuration from clients without --allow_config_reload");
  repository_.configure(model_configs_in(parsed<proto::ReloadConfigRequest>(request).config()));
  log("a client has replaced the list of models");
  repository_.update();
  if (const auto absence = repository_.first_absence()) throw CodedError(absence->error);
  proto::ReloadConfigResponse response;
  response.mutable_status();
  return encoded(response);
}

}  // namespace tfgraft::server
