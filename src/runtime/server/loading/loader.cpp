#include "runtime/server/loading/loader.h"

#include <limits>

#include "engine/system/threads.h"
#include "runtime/server/core/json.h"
#include "runtime/server/core/text.h"
#include "runtime/server/loading/engine_model.h"
#include "runtime/server/protocol/saved_model.h"
#include "runtime/server/protocol/warm_up.h"
#include "tfgraft/support/files.h"
#include "tfgraft/support/installation.h"
#include "tfgraft/support/process.h"

namespace tfgraft::server {
namespace {

/// The report of `tfgraft inspect`. The compiler runs in a child, since it has a protobuf of its own, and so that its
/// memory and its faults stay out of the server.
std::string inspect(const fs::path& folder, const std::vector<std::string>& tags) {
  constexpr std::chrono::minutes kLongestAnalysis{10};
  const ScratchFolder scratch;
  const fs::path report = scratch.path() / "report.json";
  Command command{.words = {own_package() / "bin/tfgraft", "inspect", folder, "--report", report},
                  .log = scratch.path() / "log"};
  for (const std::string& tag : tags) command.words.push_back("--tags=" + tag);
  if (const std::string ending = run_to_end(command, kLongestAnalysis); !ending.empty())
    refuse(Code::Internal, "`tfgraft inspect` {}: {}", ending, log_tail(command.log));
  return read_file(report);
}

/// Null if the report lacks a key.
const JsonValue* find_in(const JsonDocument& report, std::initializer_list<std::string_view> keys) {
  const JsonValue* value = &report.root();
  for (const std::string_view key : keys) value = value ? value->find(key) : nullptr;
  return value;
}

/// Returns why the signature's rows are not independent, which is empty if they are.
std::string take_proof(const JsonDocument& report, Signature& signature) {
  const JsonValue* objection = find_in(report, {"batch", "objections", signature.name});
  if (!objection) return "the batch analysis passed it over";
  if (!objection->text().empty()) return std::string(objection->text());
  for (Port& input : signature.inputs) {
    const JsonValue* sizes = find_in(report, {"batch", "proved_shapes", signature.name, input.key});
    if (!sizes) return "the batch analysis passed over the input '" + input.key + "'";
    input.proved_sizes.emplace();
    for (const JsonValue& size : *sizes) input.proved_sizes->push_back(size.integer);
  }
  return "";
}

void prove_rows_independent(Description& description, const fs::path& folder, const std::vector<std::string>& tags,
                            const std::string& subject) {
  std::optional<JsonDocument> report;
  std::string failure;
  try {
    report.emplace(inspect(folder, tags));
  } catch (const std::exception& error) {
    failure = error.what();
  }
  for (auto& [name, signature] : description.signatures) {
    const std::string objection = report ? take_proof(*report, signature) : failure;
    signature.has_independent_rows = report && objection.empty();
    if (signature.has_independent_rows) {
      log("{}: requests for '{}' are batched, where their sizes agree on all axes but the first", subject, name);
    } else {
      log("{}: requests for '{}' run singly: {}", subject, name, objection);
    }
  }
}

}  // namespace

Loader::Loader(Options options)
    : options_(std::move(options)),
      batch_runs_(
          options_.batching && options_.batching->threads > 0 ? options_.batching->threads : native::thread_count(),
          std::numeric_limits<int64_t>::max()) {}

BatchingOptions Loader::batching_for(const fs::path& folder) const {
  for (const char* name : {"assets.extra/batching_params.pbtxt", "batching_params.pbtxt"}) {
    if (options_.reads_own_batching && fs::exists(folder / name)) return read_batching_config(folder / name).options;
  }
  return options_.batching->options;
}

std::shared_ptr<Version> Loader::load(const std::string& name, int64_t number, const fs::path& folder) {
  const std::string subject = describe_version(name, number);
  Description description = read_description(folder, options_.session.tags);
  std::unique_ptr<Model> model;
  try {
    model = load_on_engine(folder, description, options_.session.intra_op_threads);
  } catch (const NeedsTensorFlow& reason) {
    log("{} cannot run on the engine alone: {}", subject, reason.what());
    model = load_in_tensorflow(folder, description, options_.session);
  }
  if (options_.batching) prove_rows_independent(description, folder, options_.session.tags, subject);

  auto version = std::make_shared<Version>(name, number, std::move(description), std::move(model));
  if (options_.batching) version->enable_batching(batching_for(folder), batch_runs_);
  if (options_.checks_methods) version->enable_method_check();
  const int requests = options_.warm_up_repeats > 0
                           ? warm_up(*version, folder, options_.warm_up_repeats, options_.session.longest_call)
                           : 0;
  if (requests > 0) log("{} has run {} warm-up requests", subject, requests);
  return version;
}

}  // namespace tfgraft::server
