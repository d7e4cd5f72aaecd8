// HTTP/1.1 for the REST API. Each connection has a thread, which reads a request, answers it, and waits for the next.
#pragma once

#include "runtime/server/rest/rest_api.h"
#include "runtime/server/transport/listener.h"

namespace tfgraft::server {

struct HttpOptions {
  size_t most_body_bytes = 0;
  /// For a request, from its first byte to its answer. The client then has as long again to read that.
  std::chrono::milliseconds timeout{0};
  std::chrono::seconds longest_idle{0};
  bool allows_other_origins = false;
};

class HttpServer {
 public:
  HttpServer(const RestApi& api, Listener& listener, HttpOptions options);
  /// Stops the listener, and waits for the requests that have begun.
  ~HttpServer();

 private:
  void start_connection(int socket);
  void end_connection();

  const RestApi& api_;
  Listener& listener_;
  HttpOptions options_;
  std::mutex mutex_;
  std::condition_variable ended_;
  int64_t connections_ = 0;
};

}  // namespace tfgraft::server
