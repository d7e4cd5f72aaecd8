#include "runtime/server/loading/loader.h"

#include <limits>

#include "engine/system/threads.h"
#include "runtime/server/core/text.h"
#include "runtime/server/loading/engine_model.h"
#include "runtime/server/protocol/saved_model.h"
#include "runtime/server/rest/json.h"
#include "tfgraft/support/files.h"
#include "tfgraft/support/installation.h"
#include "tfgraft/support/process.h"

namespace tfgraft::server {
namespace {

/// For each signature, the compiler's reason why its rows are not independent, which is empty if they are. The compiler
/// runs in a child, since it has a protobuf of its own, and so that its memory and its faults stay out of the server.
std::map<std::string, std::string> batch_objections(const fs::path& folder, const std::vector<std::string>& tags) {
  constexpr std::chrono::minutes kLongestAnalysis{10};
  const ScratchFolder scratch;
  const fs::path report = scratch.path() / "report.json";
  Command command{.words = {own_package() / "bin/tfgraft", "inspect", folder, "--report", report},
                  .log = scratch.path() / "log"};
  for (const std::string& tag : tags) command.words.push_back("--tags=" + tag);
  if (const std::string ending = run_to_end(command, kLongestAnalysis); !ending.empty())
    refuse(Code::Internal, "`tfgraft inspect` {}: {}", ending, log_tail(command.log));

  const JsonDocument document(read_file(report));
  const JsonValue* batch = document.root().find("batch");
  const JsonValue* verdicts = batch ? batch->find("objections") : nullptr;
  if (!verdicts) refuse(Code::Internal, "`tfgraft inspect` gave no verdict");
  std::map<std::string, std::string> objections;
  for (const JsonValue& key : *verdicts) objections[std::string(key.text())] = key.value().text();
  return objections;
}

void prove_rows_independent(Description& description, const fs::path& folder, const std::vector<std::string>& tags,
                            const std::string& subject) {
  std::map<std::string, std::string> objections;
  std::string unproved = "the batch analysis passed it over";
  try {
    objections = batch_objections(folder, tags);
  } catch (const std::exception& error) {
    unproved = error.what();
  }
  for (auto& [name, signature] : description.signatures) {
    const std::string& objection = objections.contains(name) ? objections[name] : unproved;
    signature.has_independent_rows = objection.empty();
    if (objection.empty()) {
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
  std::unique_ptr<Model> model = load_on_engine(folder, description, options_.session.intra_op_threads);
  if (!model) model = load_in_tensorflow(folder, description, options_.session);
  if (options_.batching) prove_rows_independent(description, folder, options_.session.tags, subject);

  auto version = std::make_shared<Version>(name, number, std::move(description), std::move(model));
  if (options_.batching) version->enable_batching(batching_for(folder), batch_runs_);
  if (options_.checks_methods) version->enable_method_check();
  const int requests = options_.warm_up_repeats > 0 ? warm_up(*version, folder, options_.warm_up_repeats) : 0;
  if (requests > 0) log("{} has run {} warm-up requests", subject, requests);
  return version;
}

}  // namespace tfgraft::server
