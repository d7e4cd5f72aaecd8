#pragma once

#include "runtime/server/command/flags.h"
#include "runtime/server/loading/loader.h"
#include "runtime/server/transport/grpc_server.h"
#include "runtime/server/transport/http_server.h"

namespace tfgraft::server {

/// The whole server, put together as the flags say.
class Server {
 public:
  /// Reads the configuration files and binds the ports. Throws BadInput.
  explicit Server(const Flags& flags);

  /// Loads the models, opens the ports, and then keeps the versions up to date. Throws if a model cannot be loaded at
  /// first.
  [[noreturn]] void run();
  /// Closes the ports, and waits for the requests that have begun. Any thread may call it, at any time.
  void drain();

 private:
  void keep_up();
  void reread_config();
  void open_ports();

  Flags flags_;
  Loader loader_;
  Repository repository_;
  Gate rest_gate_;
  Gate rpc_gate_;
  RestApi rest_api_;
  RpcApi rpc_api_;
  GrpcOptions grpc_options_;
  std::optional<Listener> grpc_listener_;
  std::optional<Listener> rest_listener_;

  std::vector<ModelConfig> configs_;
  /// What the log last said of the configuration file.
  std::string config_complaint_;
  Clock::time_point last_scan_ = Clock::now();
  Clock::time_point last_config_read_ = Clock::now();

  std::mutex ports_mutex_;
  bool is_drained_ = false;
  std::optional<GrpcServer> grpc_;
  std::optional<HttpServer> http_;
};

}  // namespace tfgraft::server
