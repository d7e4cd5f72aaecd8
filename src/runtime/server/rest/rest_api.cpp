#include "runtime/server/rest/rest_api.h"

#include "runtime/server/rest/replies.h"

namespace tfgraft::server {

HttpReply RestApi::answer(HttpRequest request) const {
  const std::string path = request.target.substr(0, request.target.find('?'));
  const int ok = info_of(Code::Ok).http_status;
  if (request.method == "GET" && path == "/health") return {ok, "{\"status\":\"SERVING\"}\n"};
  if (request.method == "GET" && !metrics_path_.empty() && path == metrics_path_)
    return {ok, metrics().text(), "text/plain; version=0.0.4; charset=utf-8"};
  if (!path.starts_with("/v1/"))
    return {info_of(Code::NotFound).http_status, error_reply("there is nothing at " + path)};

  RequestRecord record{"REST"};
  try {
    std::string body = act(std::move(request), record);
    record.finish(Code::Ok);
    return {ok, std::move(body)};
  } catch (const std::exception& error) {
    record.finish(code_of(error));
    return {info_of(code_of(error)).http_status, error_reply(message_of(error))};
  }
}

std::string RestApi::act(HttpRequest request, RequestRecord& record) const {
  using Action = Route::Action;
  constexpr const char* kApis[] = {"predict", "classify", "regress", "status", "metadata"};
  const Route route = route_of(request.method, request.target);
  record.api = kApis[static_cast<size_t>(route.action)];
  if (repository_.has_model(route.version.model)) record.model = route.version.model;
  if (route.action == Action::Status) return status_reply(repository_.statuses(route.version));
  const std::shared_ptr<Version> version = repository_.find(route.version);
  if (route.action == Action::Metadata) return metadata_reply(*version);

  const Gate::Turn turn(gate_, request.deadline, std::ssize(request.body));
  const JsonDocument document(std::move(request.body));
  const JsonValue& body = document.root();
  const std::string_view name = signature_name_in(body);
  if (route.action == Action::Classify)
    return classify_reply(version->classify(name, examples_in(body), request.deadline));
  if (route.action == Action::Regress)
    return regress_reply(version->regress(name, examples_in(body), request.deadline));
  const Signature& signature = version->signature(name);
  return predict_reply(version->predict(signature, inputs_in(body, signature), {}, request.deadline), layout_of(body));
}

}  // namespace tfgraft::server
