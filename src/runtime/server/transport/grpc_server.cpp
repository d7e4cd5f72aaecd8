#include "runtime/server/transport/grpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/method_handler.h>

#include <future>

#include "runtime/server/core/text.h"
#include "tfgraft/support/error.h"

namespace tfgraft::server {
namespace {

using std::chrono::milliseconds;

/// Registers the methods as gRPC's generated code would, but leaves their messages as bytes.
class ByteService : public grpc::Service {
 public:
  ByteService(const RpcApi& api, milliseconds timeout) : api_(api), timeout_(timeout) {
    for (size_t i = 0; i < std::size(RpcApi::kPaths); ++i) {
      const auto handle = [i](ByteService* service, grpc::ServerContext* context, const grpc::ByteBuffer* request,
                              grpc::ByteBuffer* reply) {
        return service->answer(static_cast<RpcApi::Method>(i), *context, *request, *reply);
      };
      AddMethod(new grpc::internal::RpcServiceMethod(RpcApi::kPaths[i], grpc::internal::RpcMethod::NORMAL_RPC,
                                                     new CountingHandler(handle, this)));
    }
  }

  void forget_activity() { was_active_ = false; }
  /// Whether no call is running, or has started or ended since the last time that this was asked.
  bool has_been_idle() { return !was_active_.exchange(false) && running_ == 0; }

 private:
  /// A call counts until its reply has been written.
  class CountingHandler : public grpc::internal::MethodHandler {
   public:
    CountingHandler(const auto& handle, ByteService* service) : inner_(handle, service), service_(service) {}

    void RunHandler(const HandlerParameter& parameter) override {
      ++service_->running_;
      inner_.RunHandler(parameter);
      service_->was_active_ = true;
      --service_->running_;
    }

    void* Deserialize(grpc_call* call, grpc_byte_buffer* request, grpc::Status* status, void** data) override {
      return inner_.Deserialize(call, request, status, data);
    }

   private:
    grpc::internal::RpcMethodHandler<ByteService, grpc::ByteBuffer, grpc::ByteBuffer> inner_;
    ByteService* service_;
  };

  grpc::Status answer(RpcApi::Method method, const grpc::ServerContext& context, const grpc::ByteBuffer& request,
                      grpc::ByteBuffer& reply) const {
    const Clock::duration left = context.deadline() - std::chrono::system_clock::now();
    grpc::Slice whole;
    if (grpc::Status status = request.DumpToSingleSlice(&whole); !status.ok()) return status;
    try {
      const grpc::Slice bytes(api_.answer(method, {reinterpret_cast<const char*>(whole.begin()), whole.size()},
                                          Clock::now() + std::min<Clock::duration>(left, timeout_),
                                          [&] { return context.IsCancelled(); }));
      reply = grpc::ByteBuffer(&bytes, 1);
      return grpc::Status::OK;
    } catch (const std::exception& error) {
      return {static_cast<grpc::StatusCode>(code_of(error)), printable(message_of(error))};
    }
  }

  const RpcApi& api_;
  milliseconds timeout_;
  std::atomic<int> running_ = 0;
  std::atomic<bool> was_active_ = false;
};

std::shared_ptr<grpc::ServerCredentials> credentials_for(const std::optional<TlsConfig>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(tls->verifies_clients
                                                ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                                : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  options.pem_root_certs = tls->client_authority;
  options.pem_key_cert_pairs.push_back({tls->key, tls->certificate});
  return grpc::SslServerCredentials(options);
}

void set_limits(grpc::ServerBuilder& builder, const GrpcOptions& options) {
  constexpr int kHandshakeMilliseconds = 20'000;
  constexpr int kMostCallsOnAConnection = 1024;
  // These wait for calls, and answer health checks when the queue is full.
  constexpr int kSpareThreads = 16;
  constexpr size_t kLeastBufferBytes = size_t{1} << 30;
  grpc::ResourceQuota quota;
  quota.SetMaxThreads(options.most_calls + kSpareThreads);
  quota.Resize(std::max(kLeastBufferBytes, size_t{16} * options.most_message_bytes));
  builder.SetResourceQuota(quota);
  // With gRPC's default of 2, a busy server would start and end a thread for most calls.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 4 * kSpareThreads);
  builder.SetMaxReceiveMessageSize(options.most_message_bytes);
  // gRPC inflates a message whole before it looks at the size, and zeros shrink a thousandfold.
  for (const grpc_compression_algorithm algorithm : {GRPC_COMPRESS_GZIP, GRPC_COMPRESS_DEFLATE})
    builder.SetCompressionAlgorithmSupportStatus(algorithm, options.accepts_compression);

  std::map<std::string, std::string> arguments{
      {GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, std::to_string(kHandshakeMilliseconds)},
      {GRPC_ARG_MAX_CONNECTION_IDLE_MS, std::to_string(milliseconds(options.longest_idle).count())},
      {GRPC_ARG_MAX_CONCURRENT_STREAMS, std::to_string(kMostCallsOnAConnection)}};
  for (const std::string& each : options.channel_arguments) {
    const size_t equals = each.find('=');
    if (equals == std::string::npos) throw BadInput("--grpc_channel_arguments: '{}' is not NAME=VALUE", each);
    arguments[each.substr(0, equals)] = each.substr(equals + 1);
  }
  for (const auto& [name, value] : arguments) {
    if (const auto number = number_in<int>(value)) {
      builder.AddChannelArgument(name, *number);
    } else {
      builder.AddChannelArgument(name, value);
    }
  }
}

}  // namespace

struct GrpcServer::Parts {
  Parts(const RpcApi& api, Listener* listener, milliseconds timeout)
      : service(api, timeout), listener(listener), timeout(timeout) {}

  ByteService service;
  Listener* listener;
  milliseconds timeout;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor;
  std::unique_ptr<grpc::Server> server;
};

GrpcServer::GrpcServer(const RpcApi& api, Listener* listener, const GrpcOptions& options)
    : parts_(std::make_unique<Parts>(api, listener, options.timeout)) {
  grpc::EnableDefaultHealthCheckService(options.answers_health_checks);
  grpc::ServerBuilder builder;
  set_limits(builder, options);
  builder.RegisterService(&parts_->service);
  if (!options.socket_path.empty())
    builder.AddListeningPort("unix:" + options.socket_path, credentials_for(options.tls));
  // The listener is ours, since gRPC's has no limit on connections, and shares a port that is taken.
  if (listener) {
    parts_->acceptor = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials_for(options.tls));
  }
  parts_->server = builder.BuildAndStart();
  if (!parts_->server) throw BadInput("gRPC did not start; check --grpc_socket_path and --grpc_channel_arguments");
  if (grpc::HealthCheckServiceInterface* health = parts_->server->GetHealthCheckService()) {
    health->SetServingStatus("tensorflow.serving.PredictionService", true);
    health->SetServingStatus("tensorflow.serving.ModelService", true);
  }
  const auto hand_over = [this, listener](int socket) {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{listener->socket(), socket};
    parts_->acceptor->HandleNewConnection(&connection);
  };
  if (listener) listener->start(hand_over, "");
}

GrpcServer::~GrpcServer() {
  if (parts_->listener) parts_->listener->stop();
  if (grpc::HealthCheckServiceInterface* health = parts_->server->GetHealthCheckService()) health->Shutdown();
  const std::future<void> drained = std::async(
      std::launch::async, [this] { parts_->server->Shutdown(std::chrono::system_clock::now() + parts_->timeout); });
  // A client's watch on the server's health never ends by itself. This leaves time for a request that is on its way.
  constexpr std::chrono::seconds kLongestQuiet{3};
  parts_->service.forget_activity();
  while (drained.wait_for(kLongestQuiet) == std::future_status::timeout) {
    if (parts_->service.has_been_idle()) grpc_server_cancel_all_calls(parts_->server->c_server());
  }
}

}  // namespace tfgraft::server
