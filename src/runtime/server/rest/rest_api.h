// Serving's REST API, apart from HTTP itself.
#pragma once

#include "runtime/server/core/metrics.h"
#include "runtime/server/rest/requests.h"

namespace tfgraft::server {

struct HttpRequest {
  std::string method;
  std::string target;
  std::string body;
  Deadline deadline = kNoDeadline;
};

struct HttpReply {
  int status;
  std::string body;
  const char* content_type = "application/json";
};

class RestApi {
 public:
  /// Requests that run a model take a turn at `gate`. With an empty `metrics_path`, no metrics are served.
  RestApi(const Repository& repository, Gate& gate, std::string metrics_path)
      : repository_(repository), gate_(gate), metrics_path_(std::move(metrics_path)) {}

  /// A failure is a reply too.
  HttpReply answer(HttpRequest request) const;

 private:
  std::string act(HttpRequest request, RequestRecord& record) const;

  const Repository& repository_;
  Gate& gate_;
  std::string metrics_path_;
};

}  // namespace tfgraft::server
