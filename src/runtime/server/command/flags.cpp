// Serving's flags are --name=value, with a bare --name for true. A value may also be the next word.
#include "runtime/server/command/flags.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <limits>
#include <variant>

#include "runtime/server/core/text.h"
#include "tfgraft/support/error.h"

namespace tfgraft::server {
namespace {

using Words = std::vector<std::string>;

struct Flag {
  std::string_view name;
  std::variant<bool*, int64_t*, std::string*, Words*> target;
  const char* help;
  int64_t least = 0;
  int64_t most = std::numeric_limits<int32_t>::max();
};

std::vector<Flag> flags_of(Flags& to) {
  constexpr int64_t kLastPort = 65535;
  constexpr int64_t kMostThreads = 1 << 16;
  constexpr int64_t kSecondsInAWeek = 604'800;
  constexpr int64_t kMicrosecondsInAWeek = kSecondsInAWeek * 1'000'000;
  return {
      {"host", &to.host, "The address to listen on; 0.0.0.0 or :: is every interface"},
      {"port", &to.port, "For gRPC; 0 is off", 0, kLastPort},
      {"rest_api_port", &to.rest_api_port, "For REST, health checks and metrics; 0 is off", 0, kLastPort},
      {"grpc_socket_path", &to.grpc_socket_path, "A UNIX socket for gRPC"},
      {"ssl_config_file", &to.ssl_config_file, "TLS for gRPC, as an SSLConfig"},
      {"grpc_channel_arguments", &to.grpc_channel_arguments, "gRPC's own settings, as NAME=VALUE,NAME=VALUE"},
      {"rest_api_enable_cors_support", &to.rest_api_enable_cors_support, "Let pages of any origin call the server"},
      {"enable_grpc_healthcheck_service", &to.enable_grpc_healthcheck_service, "Answer grpc.health.v1.Health"},
      {"enable_serialization_as_tensor_content", &to.enable_serialization_as_tensor_content,
       "Give gRPC's outputs as raw bytes"},
      {"monitoring_config_file", &to.monitoring_config_file, "Turns on Prometheus metrics, as a MonitoringConfig"},
      {"model_name", &to.model_name, "The name of the one model"},
      {"model_base_path", &to.model_base_path, "Its folder, which holds a numbered folder for each version"},
      {"model_config_file", &to.model_config_file, "Several models, with policies and labels, as a ModelServerConfig"},
      {"model_config_file_poll_wait_seconds", &to.model_config_file_poll_wait_seconds,
       "How often it is read; 0 is once"},
      {"allow_config_reload", &to.allow_config_reload, "Let any gRPC client replace the list of models"},
      {"allow_version_labels_for_unavailable_models", &to.allow_version_labels_for_unavailable_models,
       "Let a new label name a version that is not loaded yet"},
      {"file_system_poll_wait_seconds", &to.file_system_poll_wait_seconds, "How often to look for versions; 0 is once"},
      {"max_num_load_retries", &to.max_num_load_retries, "Further tries for a version that does not load"},
      {"load_retry_interval_micros", &to.load_retry_interval_micros, "The wait between them", -kMicrosecondsInAWeek,
       kMicrosecondsInAWeek},
      {"saved_model_tags", &to.saved_model_tags, "The meta graph to load"},
      {"op_library", &to.op_library, "Libraries of custom ops for TensorFlow, as A.so,B.so"},
      {"enable_model_warmup", &to.enable_model_warmup, "Run a version's warm-up requests before it is served"},
      {"num_request_iterations_for_warmup", &to.num_request_iterations_for_warmup, "How many times each is run"},
      {"enable_signature_method_name_check", &to.enable_signature_method_name_check,
       "Refuse a request that does not suit its signature's method_name"},
      {"enable_batching", &to.enable_batching, "Join requests, where that is proved to change no answer"},
      {"batching_parameters_file", &to.batching_parameters_file, "Sizes and waits, as BatchingParameters"},
      {"enable_per_model_batching_parameters", &to.enable_per_model_batching_parameters,
       "Prefer a version's own batching_params.pbtxt"},
      {"tensorflow_session_parallelism", &to.tensorflow_session_parallelism, "Sets both of the next two", 0,
       kMostThreads},
      {"tensorflow_intra_op_parallelism", &to.tensorflow_intra_op_parallelism,
       "Threads for an op, or for a call of the engine; 0 is the cores", 0, kMostThreads},
      {"tensorflow_inter_op_parallelism", &to.tensorflow_inter_op_parallelism,
       "Ops that TensorFlow runs at once; 0 is the cores", -1, kMostThreads},
      {"rest_api_num_threads", &to.rest_api_num_threads,
       "REST requests in work at once; 0 is four for each core, and at least 256 with batching", 0, kMostThreads},
      {"grpc_max_threads", &to.grpc_max_threads, "The same for gRPC", 0, kMostThreads},
      {"rest_api_timeout_in_ms", &to.rest_api_timeout_in_ms, "Limit on a REST request, from its first byte", 1},
      {"grpc_timeout_in_ms", &to.grpc_timeout_in_ms, "Limit on a gRPC call, unless its deadline is sooner", 1},
      {"idle_timeout_seconds", &to.idle_timeout_seconds, "A connection that is idle for this long is closed", 1,
       kSecondsInAWeek},
      {"max_request_bytes", &to.max_request_bytes, "Limit on a body or a message", 1},
      {"grpc_accept_compression", &to.grpc_accept_compression,
       "Take compressed messages, which gRPC inflates with no limit"},
      {"max_connections", &to.max_connections, "Limit on the connections to each port", 1},
      {"max_queued_requests", &to.max_queued_requests, "Limit on the requests that wait, for each protocol", 0,
       kMostThreads},
  };
}

/// A flag of Serving's that this server lacks.
struct Lack {
  std::string_view name;
  const char* reason;
  /// Whether to go on without it could change an answer, or who may ask.
  bool is_fatal = false;
};

constexpr Lack kLacks[] = {
    {"num_load_threads", "versions load one at a time"},
    {"num_unload_threads", "versions unload one at a time"},
    {"flush_filesystem_caches", "only local folders are read"},
    {"remove_unused_fields_from_bundle_metagraph", "only the signatures are kept"},
    {"per_process_gpu_memory_fraction", "set TF_FORCE_GPU_ALLOW_GROWTH=true to spare the GPU's memory"},
    {"xla_cpu_compilation_enabled", "TensorFlow's library always has XLA"},
    {"xla_gpu_compilation_enabled", "TensorFlow's library always has XLA"},
    {"enable_profiler", "there is no profiler service"},
    {"thread_pool_factory_config_file", "there are no custom thread pools"},
    {"num_tflite_pools", "TensorFlow Lite models are not run"},
    {"num_tflite_interpreters_per_pool", "TensorFlow Lite models are not run"},
    {"skip_initialize_tpu", "no TPU is used"},
    {"prefer_tflite_model", "TensorFlow Lite models are not run", true},
    {"mixed_precision", "use `tfgraft compile --precision`", true},
    {"use_alts_credentials", "use --ssl_config_file", true},
    {"platform_config_file", "only SavedModels are served, and flags configure them", true},
    {"tensorflow_session_config_file", "only the flags for parallelism configure a Session", true},
};

void set(const Flag& flag, const std::string& value) {
  if (bool* const* truth = std::get_if<bool*>(&flag.target)) {
    if (!absl::SimpleAtob(value, *truth)) throw BadInput("--{}: '{}' is not true or false", flag.name, value);
  } else if (int64_t* const* number = std::get_if<int64_t*>(&flag.target)) {
    if (!absl::SimpleAtoi(value, *number) || **number < flag.least || **number > flag.most)
      throw BadInput("--{}: '{}' is not a number from {} to {}", flag.name, value, flag.least, flag.most);
  } else if (std::string* const* text = std::get_if<std::string*>(&flag.target)) {
    **text = value;
  } else {
    *std::get<Words*>(flag.target) = Words(absl::StrSplit(value, ',', absl::SkipEmpty()));
  }
}

std::string value_of(const Flag& flag) {
  if (bool* const* truth = std::get_if<bool*>(&flag.target)) return **truth ? "true" : "false";
  if (int64_t* const* number = std::get_if<int64_t*>(&flag.target)) return std::to_string(**number);
  if (std::string* const* text = std::get_if<std::string*>(&flag.target)) return **text;
  return absl::StrJoin(*std::get<Words*>(flag.target), ",");
}

void print_help() {
  fmt::print(
      "Serve SavedModels to TensorFlow Serving's clients, over gRPC and REST\n"
      "Usage: tfgraft serve --model_base_path=DIR [FLAG...]\n\nFlags, with their defaults:\n");
  Flags defaults;
  for (const Flag& flag : flags_of(defaults)) fmt::print("  --{}={}\n      {}\n", flag.name, value_of(flag), flag.help);
}

void report_lack(std::string_view name, const std::optional<std::string>& value) {
  const Lack* lack = std::ranges::find(kLacks, name, &Lack::name);
  if (lack == std::end(kLacks)) throw BadInput("there is no flag --{}; see `tfgraft serve --help`", name);
  const bool is_off = value == "" || value == "false" || value == "0";
  if (lack->is_fatal && !is_off) throw BadInput("Serving's --{} is not supported: {}", name, lack->reason);
  log("warning: Serving's --{} has no effect: {}", name, lack->reason);
}

void check_together(const Flags& flags) {
  if (flags.model_base_path.empty() && flags.model_config_file.empty())
    throw BadInput("give --model_base_path or --model_config_file; see `tfgraft serve --help`");
  if (flags.port == 0 && flags.rest_api_port == 0 && flags.grpc_socket_path.empty())
    throw BadInput("give --port, --rest_api_port or --grpc_socket_path");
  if (flags.port != 0 && flags.port == flags.rest_api_port) throw BadInput("--port and --rest_api_port must differ");
  if (flags.tensorflow_session_parallelism != 0 && flags.tensorflow_intra_op_parallelism != 0 &&
      flags.tensorflow_inter_op_parallelism != 0)
    throw BadInput("give --tensorflow_session_parallelism, or the two flags that it stands for, but not all three");
  if (!flags.enable_batching && !flags.batching_parameters_file.empty())
    log("warning: --batching_parameters_file has no effect without --enable_batching");
  if (flags.rest_api_port == 0 && !flags.monitoring_config_file.empty())
    log("warning: --monitoring_config_file has no effect without --rest_api_port");
  if (flags.rest_api_port != 0 && !flags.ssl_config_file.empty())
    log("warning: as in Serving, --ssl_config_file protects gRPC alone, and the REST port stays open to all");
}

}  // namespace

std::optional<Flags> parse_flags(std::span<const std::string_view> words) {
  Flags flags;
  const std::vector<Flag> known = flags_of(flags);
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word == "--help" || word == "-h" || word == "--version") {
      word == "--version" ? fmt::print("tfgraft {}\n", TFGRAFT_VERSION) : print_help();
      return std::nullopt;
    }
    if (!word.starts_with("--")) throw BadInput("'{}' is not a flag; see `tfgraft serve --help`", word);
    const size_t equals = word.find('=');
    const std::string_view name = word.substr(0, equals).substr(2);
    std::optional<std::string> value;
    if (equals != std::string_view::npos) {
      value = word.substr(equals + 1);
    } else if (i + 1 < words.size() && !words[i + 1].starts_with("--") && words[i + 1] != "-h") {
      value = words[++i];
    }
    const auto flag = std::ranges::find(known, name, &Flag::name);
    if (flag == known.end()) {
      report_lack(name, value);
      continue;
    }
    if (!value && !std::holds_alternative<bool*>(flag->target)) throw BadInput("--{} needs a value", name);
    set(*flag, value.value_or("true"));
  }
  check_together(flags);
  return flags;
}

}  // namespace tfgraft::server
