#include "runtime/server/protocol/config_files.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <openssl/pem.h>

#include <algorithm>
#include <limits>

#include "runtime/server/core/text.h"
#include "runtime/server/protocol/messages.h"
#include "tfgraft/support/error.h"
#include "tfgraft/support/files.h"

namespace tfgraft::server {
namespace {

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  void AddError(int line, int /*column*/, const std::string& message) override {
    if (text.empty()) text = fmt::format("line {}: {}", line + 1, message);
  }

  std::string text;
};

VersionPolicy policy_in(const proto::ModelConfig::Policy& given) {
  if (given.has_all()) return {.latest = std::numeric_limits<size_t>::max()};
  if (given.has_specific())
    return {.specific = {{given.specific().versions().begin(), given.specific().versions().end()}}};
  return {.latest = std::max<size_t>(given.latest().num_versions(), 1)};
}

void warn_once_of_request_logs() {
  static std::atomic<bool> has_warned = false;
  if (!has_warned.exchange(true)) log("warning: logging_config has no effect, since requests are not logged");
}

/// Null if there is none. The password is empty, since with none OpenSSL would ask at the terminal.
template <class Object>
std::unique_ptr<Object, void (*)(Object*)> first_in_pem(const std::string& text,
                                                        Object* (*read)(BIO*, Object**, pem_password_cb*, void*),
                                                        void (*release)(Object*)) {
  const std::unique_ptr<BIO, int (*)(BIO*)> stream(BIO_new_mem_buf(text.c_str(), -1), BIO_free);
  return {read(stream.get(), nullptr, nullptr, const_cast<char*>("")), release};
}

}  // namespace

void read_text_message(const fs::path& file, google::protobuf::Message& message, bool skips_unknown_fields) {
  constexpr int kDeepest = 100;
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.AllowUnknownField(skips_unknown_fields);
  parser.SetRecursionLimit(kDeepest);
  if (!parser.ParseFromString(read_text_file(file), &message)) throw BadInput("{}, {}", file.string(), error.text);
}

ModelConfig single_model_config(const std::string& name, const std::string& base_path) {
  if (name.empty() || base_path.empty()) reject("each model needs a name and a base_path");
  if (base_path.find("://") != std::string::npos)
    reject("the base path {} is a URL; mount it, or copy it to a local folder", base_path);
  return {name, fs::absolute(base_path)};
}

std::vector<ModelConfig> model_configs_in(const proto::ModelServerConfig& config) {
  // A file that is being rewritten is empty for a moment, which must not unload every model.
  if (!config.has_model_config_list()) reject("the configuration has no model_config_list");
  std::vector<ModelConfig> configs;
  for (const proto::ModelConfig& given : config.model_config_list().config()) {
    const bool is_of_tensorflow = given.model_platform().empty() || given.model_platform() == "tensorflow";
    if (!is_of_tensorflow || given.model_type() == proto::ModelConfig::OTHER)
      reject("the model_platform of '{}' must be \"tensorflow\"", given.name());
    if (given.has_logging_config()) warn_once_of_request_logs();
    ModelConfig& added = configs.emplace_back(single_model_config(given.name(), given.base_path()));
    added.policy = policy_in(given.model_version_policy());
    added.labels = {given.version_labels().begin(), given.version_labels().end()};
  }
  return configs;
}

std::vector<ModelConfig> read_model_configs(const fs::path& file) {
  proto::ModelServerConfig config;
  read_text_message(file, config);
  try {
    return model_configs_in(config);
  } catch (const CodedError& error) {
    throw BadInput("{}: {}", file.string(), error.what());
  }
}

BatchingConfig read_batching_config(const fs::path& file) {
  proto::BatchingParameters given;
  read_text_message(file, given);
  const auto checked = [&](const char* name, const google::protobuf::Int64Value& number, int64_t least) {
    constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
    if (number.value() >= least && number.value() <= kMost) return number.value();
    throw BadInput("{}: {} must be from {} to {}", file.string(), name, least, kMost);
  };
  BatchingConfig config;
  BatchingOptions& options = config.options;
  if (given.has_max_batch_size()) options.most_rows = checked("max_batch_size", given.max_batch_size(), 1);
  if (given.enable_large_batch_splitting().value() && given.has_max_execution_batch_size())
    options.most_rows = checked("max_execution_batch_size", given.max_execution_batch_size(), 1);
  options.longest_wait = std::chrono::microseconds(checked("batch_timeout_micros", given.batch_timeout_micros(), 0));
  if (given.has_max_enqueued_batches())
    options.most_waiting_batches = checked("max_enqueued_batches", given.max_enqueued_batches(), 1);
  if (given.has_num_batch_threads()) config.threads = checked("num_batch_threads", given.num_batch_threads(), 1);

  Sizes& allowed = options.allowed_rows;
  allowed.assign(given.allowed_batch_sizes().begin(), given.allowed_batch_sizes().end());
  if (!allowed.empty() && given.enable_large_batch_splitting().value())
    options.most_rows = std::min(options.most_rows, allowed.back());
  if (!allowed.empty() &&
      (allowed.front() < 1 || !std::ranges::is_sorted(allowed) || allowed.back() != options.most_rows))
    throw BadInput("{}: allowed_batch_sizes must rise from 1 or more, and end at max_batch_size", file.string());
  if (given.pad_variable_length_inputs())
    log("warning: {}: pad_variable_length_inputs has no effect, since padding could change an answer", file.string());
  if (given.enable_large_batch_splitting().value())
    log("warning: {}: a request that is larger than a batch runs singly, and is not split", file.string());
  return config;
}

std::string read_metrics_path(const fs::path& file) {
  proto::MonitoringConfig config;
  read_text_message(file, config);
  if (!config.prometheus_config().enable()) return "";
  const std::string& path = config.prometheus_config().path();
  if (!path.empty() && !path.starts_with('/')) throw BadInput("{}: the path must start with /", file.string());
  return path.empty() ? "/monitoring/prometheus/metrics" : path;
}

TlsConfig read_tls_config(const fs::path& file) {
  proto::SSLConfig config;
  read_text_message(file, config);
  // gRPC would start all the same, and then fail every handshake.
  const auto key = first_in_pem(config.server_key(), PEM_read_bio_PrivateKey, EVP_PKEY_free);
  const auto certificate = first_in_pem(config.server_cert(), PEM_read_bio_X509, X509_free);
  const auto reject_field = [&](const char* field) {
    throw BadInput("{}: {} must be the text of a PEM file with no password, with \\n for each line break",
                   file.string(), field);
  };
  if (!key) reject_field("server_key");
  if (!certificate) reject_field("server_cert");
  if (config.client_verify() && !first_in_pem(config.custom_ca(), PEM_read_bio_X509, X509_free))
    reject_field("custom_ca");
  if (X509_check_private_key(certificate.get(), key.get()) != 1)
    throw BadInput("{}: server_key is not the key of server_cert", file.string());
  return {config.server_key(), config.server_cert(), config.custom_ca(), config.client_verify()};
}

}  // namespace tfgraft::server
