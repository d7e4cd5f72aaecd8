// Serving's configuration files, which are protobuf text. Each reader throws BadInput, with the name of the file.
#pragma once

#include "runtime/server/core/repository.h"

namespace tfgraft::server {

/// One model with the default policy. Throws CodedError if the path is a URL.
ModelConfig single_model_config(const std::string& name, const std::string& base_path);
std::vector<ModelConfig> read_model_configs(const std::filesystem::path& file);

struct BatchingConfig {
  BatchingOptions options;
  /// How many batches may run at once. 0 if the file does not say.
  int64_t threads = 0;
};
BatchingConfig read_batching_config(const std::filesystem::path& file);

/// Where the metrics are served. Empty if they are off.
std::string read_metrics_path(const std::filesystem::path& file);

/// The keys and certificates are in PEM.
struct TlsConfig {
  std::string key;
  std::string certificate;
  std::string client_authority;
  bool verifies_clients = false;
};
TlsConfig read_tls_config(const std::filesystem::path& file);

}  // namespace tfgraft::server
