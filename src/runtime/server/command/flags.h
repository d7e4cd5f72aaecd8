#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tfgraft::server {

/// Each member has the name of its flag, which flags.cpp describes.
struct Flags {
  std::string host = "127.0.0.1";
  int64_t port = 8500;
  int64_t rest_api_port = 0;
  std::string grpc_socket_path;
  std::string ssl_config_file;
  std::vector<std::string> grpc_channel_arguments;
  bool rest_api_enable_cors_support = false;
  bool enable_grpc_healthcheck_service = true;
  bool grpc_accept_compression = false;
  bool enable_serialization_as_tensor_content = false;
  std::string monitoring_config_file;

  std::string model_name = "default";
  std::string model_base_path;
  std::string model_config_file;
  int64_t model_config_file_poll_wait_seconds = 0;
  bool allow_config_reload = false;
  bool allow_version_labels_for_unavailable_models = false;
  int64_t file_system_poll_wait_seconds = 1;
  int64_t max_num_load_retries = 5;
  int64_t load_retry_interval_micros = 60'000'000;
  std::vector<std::string> saved_model_tags = {"serve"};
  std::vector<std::string> op_library;
  bool enable_model_warmup = true;
  int64_t num_request_iterations_for_warmup = 1;
  bool enable_signature_method_name_check = false;

  bool enable_batching = false;
  std::string batching_parameters_file;
  bool enable_per_model_batching_parameters = false;
  int64_t tensorflow_session_parallelism = 0;
  int64_t tensorflow_intra_op_parallelism = 0;
  int64_t tensorflow_inter_op_parallelism = 0;

  int64_t rest_api_num_threads = 0;
  int64_t grpc_max_threads = 0;
  int64_t rest_api_timeout_in_ms = 30'000;
  int64_t grpc_timeout_in_ms = 600'000;
  int64_t idle_timeout_seconds = 900;
  int64_t max_request_bytes = int64_t{64} << 20;
  int64_t max_connections = 1024;
  int64_t max_queued_requests = 1024;
};

/// Nothing if the words ask for help or the version, which has then been printed. Throws BadInput.
std::optional<Flags> parse_flags(std::span<const std::string_view> words);

}  // namespace tfgraft::server
