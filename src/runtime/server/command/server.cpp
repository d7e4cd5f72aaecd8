#include "runtime/server/command/server.h"

#include "engine/system/threads.h"
#include "runtime/server/core/text.h"
#include "tfgraft/support/error.h"

namespace tfgraft::server {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

/// The bytes of the requests in work are limited too, since JSON can take 17 times its size once it is parsed.
int64_t bytes_in_work(const Flags& flags) { return 4 * std::max(flags.max_request_bytes, Flags().max_request_bytes); }

/// A request that waits in a batch keeps its turn, so with batching there must be turns enough to fill one.
int64_t requests_in_work(const Flags& flags, int64_t given) {
  constexpr int kLeastWithBatching = 256;
  return given > 0 ? given : std::max(4 * native::thread_count(), flags.enable_batching ? kLeastWithBatching : 0);
}

Loader::Options loader_options(const Flags& flags) {
  const auto threads = [&](int64_t given) {
    return static_cast<int>(given != 0 ? given : flags.tensorflow_session_parallelism);
  };
  Loader::Options options{
      .session = {flags.saved_model_tags, threads(flags.tensorflow_intra_op_parallelism),
                  threads(flags.tensorflow_inter_op_parallelism), flags.op_library,
                  milliseconds(std::max(flags.rest_api_timeout_in_ms, flags.grpc_timeout_in_ms))},
      .warm_up_repeats = flags.enable_model_warmup ? std::max<int64_t>(flags.num_request_iterations_for_warmup, 1) : 0,
      .checks_methods = flags.enable_signature_method_name_check,
      .reads_own_batching = flags.enable_per_model_batching_parameters};
  if (flags.enable_batching)
    options.batching = flags.batching_parameters_file.empty() ? BatchingConfig()
                                                              : read_batching_config(flags.batching_parameters_file);
  return options;
}

GrpcOptions grpc_options(const Flags& flags) {
  return {.socket_path = flags.grpc_socket_path,
          .tls = flags.ssl_config_file.empty() ? std::nullopt : std::optional(read_tls_config(flags.ssl_config_file)),
          .most_message_bytes = static_cast<int>(flags.max_request_bytes),
          .most_calls = static_cast<int>(requests_in_work(flags, flags.grpc_max_threads) + flags.max_queued_requests),
          .timeout = milliseconds(flags.grpc_timeout_in_ms),
          .longest_idle = seconds(flags.idle_timeout_seconds),
          .answers_health_checks = flags.enable_grpc_healthcheck_service,
          .accepts_compression = flags.grpc_accept_compression,
          .channel_arguments = flags.grpc_channel_arguments};
}

/// An interval of 0 is never due.
bool is_due(Clock::time_point& last, int64_t interval_seconds) {
  if (interval_seconds == 0 || Clock::now() < last + seconds(interval_seconds)) return false;
  last = Clock::now();
  return true;
}

}  // namespace

Server::Server(const Flags& flags)
    : flags_(flags),
      loader_(loader_options(flags)),
      repository_(std::bind_front(&Loader::load, &loader_),
                  {flags.max_num_load_retries, std::chrono::microseconds(flags.load_retry_interval_micros),
                   flags.allow_version_labels_for_unavailable_models}),
      rest_gate_(requests_in_work(flags, flags.rest_api_num_threads), flags.max_queued_requests, bytes_in_work(flags)),
      rpc_gate_(requests_in_work(flags, flags.grpc_max_threads), flags.max_queued_requests, bytes_in_work(flags)),
      rest_api_(repository_, rest_gate_,
                flags.monitoring_config_file.empty() ? "" : read_metrics_path(flags.monitoring_config_file)),
      rpc_api_(repository_, rpc_gate_, {flags.allow_config_reload, flags.enable_serialization_as_tensor_content}),
      grpc_options_(grpc_options(flags)) {
  const auto listening = [&](int64_t port) {
    return ListenOptions{flags.host, static_cast<int>(port), static_cast<size_t>(flags.max_connections)};
  };
  if (flags.port != 0) grpc_listener_.emplace(listening(flags.port));
  if (flags.rest_api_port != 0) rest_listener_.emplace(listening(flags.rest_api_port));
  try {
    configs_ = flags.model_config_file.empty()
                   ? std::vector{single_model_config(flags.model_name, flags.model_base_path)}
                   : read_model_configs(flags.model_config_file);
    repository_.configure(configs_);
  } catch (const CodedError& error) {
    throw BadInput("{}", error.what());
  }
}

void Server::run() {
  repository_.update();
  while (const auto absence = repository_.first_absence()) {
    const bool may_yet_come =
        absence->has_no_version ? flags_.file_system_poll_wait_seconds > 0 : absence->has_retries_left;
    if (!may_yet_come) throw Failure("{}", absence->error.what());
    keep_up();
  }
  open_ports();
  for (;;) keep_up();
}

void Server::keep_up() {
  std::this_thread::sleep_for(milliseconds(100));
  if (!flags_.model_config_file.empty() && is_due(last_config_read_, flags_.model_config_file_poll_wait_seconds))
    reread_config();
  if (is_due(last_scan_, flags_.file_system_poll_wait_seconds)) repository_.scan();
  repository_.update();
}

void Server::reread_config() {
  try {
    const std::vector<ModelConfig> configs = read_model_configs(flags_.model_config_file);
    if (configs != configs_) {
      repository_.configure(configs);
      configs_ = configs;
      log("{} has changed the list of models", flags_.model_config_file);
    }
    config_complaint_.clear();
  } catch (const std::exception& error) {
    if (config_complaint_ != error.what()) log("the list of models stays as it was: {}", error.what());
    config_complaint_ = error.what();
  }
}

void Server::open_ports() {
  const std::scoped_lock lock(ports_mutex_);
  if (is_drained_) return;
  if (grpc_listener_ || !flags_.grpc_socket_path.empty()) {
    grpc_.emplace(rpc_api_, grpc_listener_ ? &*grpc_listener_ : nullptr, grpc_options_);
    log("serving gRPC on {}", grpc_listener_ ? grpc_listener_->address() : flags_.grpc_socket_path);
  }
  if (!rest_listener_) return;
  http_.emplace(rest_api_, *rest_listener_,
                HttpOptions{static_cast<size_t>(flags_.max_request_bytes), milliseconds(flags_.rest_api_timeout_in_ms),
                            seconds(flags_.idle_timeout_seconds), flags_.rest_api_enable_cors_support});
  log("serving REST on {}", rest_listener_->address());
}

void Server::drain() {
  const std::scoped_lock lock(ports_mutex_);
  is_drained_ = true;
  const std::jthread beside([this] { grpc_.reset(); });
  http_.reset();
}

}  // namespace tfgraft::server
