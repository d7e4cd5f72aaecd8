#pragma once

#include "runtime/server/protocol/config_files.h"
#include "runtime/server/protocol/rpc_api.h"
#include "runtime/server/transport/listener.h"

namespace tfgraft::server {

struct GrpcOptions {
  /// A UNIX socket to listen on, or empty.
  std::string socket_path;
  std::optional<TlsConfig> tls;
  int most_message_bytes = 0;
  /// Each call that runs or waits has a thread.
  int most_calls = 0;
  /// For a call whose client sets no deadline, or a later one.
  std::chrono::milliseconds timeout{0};
  std::chrono::seconds longest_idle{0};
  bool answers_health_checks = true;
  bool accepts_compression = false;
  /// Each is NAME=VALUE, for gRPC's own settings.
  std::vector<std::string> channel_arguments;
};

class GrpcServer {
 public:
  /// `listener` is null if there is no TCP port. Throws BadInput.
  GrpcServer(const RpcApi& api, Listener* listener, const GrpcOptions& options);
  /// Stops the listener, and waits for the calls that have begun, but not for a stream that only watches its health.
  ~GrpcServer();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace tfgraft::server
