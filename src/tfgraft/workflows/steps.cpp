#include "tfgraft/workflows/steps.h"

#include <algorithm>
#include <cmath>

#include "tfgraft/execution/comparison.h"
#include "tfgraft/execution/probe.h"
#include "tfgraft/formats/model_file.h"
#include "tfgraft/formats/text_form.h"
#include "tfgraft/ir/error.h"
#include "tfgraft/passes/finish.h"

namespace tfgraft {
namespace {

/// Smaller constants are settings, such as a scale of exactly 1.
constexpr int64_t kFewestWeights = 8;

uintmax_t size_on_disk(const fs::path& path) {
  if (!fs::is_directory(path)) return fs::file_size(path);
  uintmax_t total = 0;
  for (const auto& entry : fs::recursive_directory_iterator(path))
    total += entry.is_regular_file() ? entry.file_size() : 0;
  return total;
}

/// The folder of a SavedModel that was named by its saved_model.pb.
fs::path whole_model(const fs::path& path) {
  return path.stem() == "saved_model" && fs::is_regular_file(path) ? fs::absolute(path).parent_path() : path;
}

Callable with_nudged_weights(Callable original, const fs::path& folder) {
  Model model =
      read_model(original.file.path,
                 {.tags = fs::is_directory(original.file.path) ? original.file.tags : std::vector<std::string>()});
  model.signatures = original.signatures;
  model.pin_interface();
  inline_and_freeze(model);
  for (const Region& region : regions_of(model)) {
    for (Node* node : region.graph->nodes()) {
      const Tensor value = node->op() == "Const" ? node->attr<Tensor>("value") : Tensor();

      if (value && value.size() >= kFewestWeights && value.stored_size() == value.dense_bytes())
        node->attrs.set("value", nudged_by_one_ulp(value));
    }
  }
  fs::remove_all(folder);
  original.file = write_probe(std::move(model), folder);
  return original;
}

OutputOptions checked_output(OutputOptions options, const fs::path& source) {
  if (!source.empty() && (lies_in(whole_model(source), options.path) || lies_in(options.path, whole_model(source)))) {
    throw BadInput("-o {} would change the input {}; choose a path outside it", options.path.string(), source.string());
  }
  const bool holds_other_files = fs::is_directory(options.path) && !fs::is_empty(options.path) &&
                                 !fs::exists(options.path / "saved_model.pb") &&
                                 !fs::exists(options.path / "saved_model.pbtxt");
  if (holds_other_files)
    throw BadInput("-o {} is a folder that does not hold a model, so even --force will not replace it",
                   options.path.string());
  if (options.format == OutputOptions::Format::AsSource) {
    const bool is_meta = lowercase_extension(source) == ".meta";
    const bool saved = fs::is_directory(whole_model(source)) || (is_meta && !looks_like_graph_def(options.path));
    if (saved && looks_like_graph_def(options.path)) {
      throw BadInput(
          "-o {} is named like a GraphDef, but a SavedModel stays one; give --format graphdef or --format savedmodel",
          options.path.string());
    }
    options.format = saved ? OutputOptions::Format::SavedModel : OutputOptions::Format::GraphDef;
  }
  return options;
}

}  // namespace

bool looks_like_graph_def(const fs::path& path) {
  const std::string extension = lowercase_extension(path);
  return extension == ".pb" || extension == ".pbtxt";
}

Source load_source(const SourceOptions& options, const Console& console) {
  console.progress("reading " + options.path.string());
  Source source{read_model(options.path, {options.skip_invalid_edges, options.tags, console.warn})};
  source.nodes = source.model.node_count();
  source.original.fixed_feeds = select_interface(source.model, options.interface, console.warn);
  source.original.signatures = source.model.signatures;
  source.original.file.path = fs::absolute(whole_model(options.path));
  if (source.model.package) source.original.file.tags = source.model.package->tags;
  return source;
}

void inline_and_freeze(Model& model) { run_passes(model, {.only = {"prune", "inline", "freeze"}}); }

Report run_pipeline(Model& model, PipelineOptions passes, const fs::path& dump_folder) {
  int dumps = 0;
  if (!dump_folder.empty()) {
    fs::create_directories(dump_folder);
    passes.after_step = [&](std::string_view step, const Model& current) {
      write_file(dump_folder / fmt::format("{:03}-{}.txt", dumps++, step), to_text_form(current));
    };
    passes.after_step("input", model);
  }
  Report report = Report::array();
  for (const PassReport& pass : run_passes(model, passes)) {
    std::map<std::string_view, std::vector<std::string_view>> by_reason;
    for (const Refusal& refusal : pass.refusals) by_reason[refusal.reason].push_back(refusal.node);
    Report declined = Report::array();
    for (const auto& [reason, nodes] : by_reason) declined.push_back({{"reason", reason}, {"nodes", nodes}});
    report.push_back(
        {{"name", pass.name}, {"changes", pass.changes}, {"seconds", pass.seconds}, {"declined", std::move(declined)}});
  }
  return report;
}

Output::Output(const OutputOptions& options, const fs::path& source)
    : options_(checked_output(options, source)), staged_(options.path, options.force) {}

Callable Output::write(Model& model, const Console& console) {
  console.progress("writing " + options_.path.string());
  const bool saved = options_.format == OutputOptions::Format::SavedModel;
  const bool had_signatures =
      !model.signatures.front().outputs.empty() && !model.signatures.front().outputs.front().encoding.empty();
  saved ? convert_to_saved_model(model) : convert_to_graph_def(model, console.warn);
  written_ = {{"path", options_.path}, {"format", saved ? "savedmodel" : "graphdef"}, {"nodes", model.node_count()}};
  Callable callable{.file = {staged_.path()}, .signatures = model.signatures};
  for (const Signature& signature : model.signatures) {
    if (signature.name == kLoadingSignature) callable.file.setup = signature.targets;
    // The user needs the new names when keys become tensor names, or the other way round.
    if (saved == had_signatures || signature.name == kLoadingSignature) continue;
    for (const auto& [side, ports] : {std::pair{"inputs", &signature.inputs}, {"outputs", &signature.outputs}}) {
      for (const Port& port : *ports) written_["interface"][signature.name][side][port.key] = port.tensors.front();
    }
  }
  finish_for_writing(model);
  if (saved) callable.file.tags = model.package->tags;
  fs::remove_all(staged_.path());
  write_model(model, staged_.path());
  written_["bytes"] = size_on_disk(staged_.path());
  return callable;
}

Report Output::publish() {
  staged_.publish();
  return written_;
}

Checker::Checker(CheckOptions options) : options_(std::move(options)), tensorflow_(scratch_.path(), options_.timeout) {}

Callable Checker::with_setup(Callable callable) const {
  callable.file.setup.insert(callable.file.setup.end(), options_.setup.begin(), options_.setup.end());
  for (Signature& signature : callable.signatures) {
    std::erase_if(signature.targets,
                  [&](const std::string& target) { return std::ranges::count(options_.setup, target) > 0; });
  }
  return callable;
}

void Checker::prepare(const Model& model, const Callable& original, const Console& console) {
  console.progress("running the original in TensorFlow");
  examples_ = make_examples(model, options_.samples, tensorflow_);
  reference_.emplace(tensorflow_, with_setup(original), examples_, [this, original] {
    return with_setup(with_nudged_weights(original, scratch_.path() / "nudged"));
  });
}

Verdict Checker::judge(const Callable& rewritten) {
  return reference_.value().judge(
      with_setup(rewritten), options_.max_error.value_or(kDefaultMaxError),
      options_.max_error ? Reference::Bound::Strict : Reference::Bound::WidenedForSensitiveModels);
}

std::string target_of(const ServerOptions& server) {
  if (!server.target.empty())
    return server.target.find("://") == std::string::npos ? "grpc://" + server.target : server.target;
  if (server.cluster.empty()) return "";
  const ClusterSpec cluster = read_cluster_spec(server.cluster, std::nullopt);
  return "grpc://" + cluster.tasks[cluster.worker].address;
}

Report describe(const Verdict& verdict) {
  constexpr std::array kStatus{"passed", "failed", "unchecked"};
  Report report{{"status", kStatus.at(static_cast<size_t>(verdict.status))}, {"unchecked", verdict.unchecked}};
  if (verdict.status != Verdict::Status::Unchecked)
    report.update({{"error", verdict.error}, {"bound", verdict.bound}, {"where", verdict.detail}});
  return report;
}

void require_same_answers(const Verdict& verdict) {
  if (verdict.status != Verdict::Status::Failed) return;
  const std::string size = std::isfinite(verdict.error)
                               ? fmt::format(" by {:.2g}, where {:.2g} is allowed", verdict.error, verdict.bound)
                               : "";
  throw Failure("the result differs from the original{}, so nothing was written: {}", size, verdict.detail);
}

Report write_checked(Source& source, Output& output, Checker* checker, const Console& console) {
  Report report;
  console.show(source.model);
  if (checker) checker->prepare(source.model, source.original, console);
  const Callable written = output.write(source.model, console);
  if (checker) {
    const Verdict verdict = checker->judge(written);
    require_same_answers(verdict);
    report["check"] = describe(verdict);
  }
  report["output"] = output.publish();
  return report;
}

Report describe_source(const SourceOptions& options, const Source& source) {
  return {{"path", options.path}, {"nodes", source.nodes}, {"bytes", size_on_disk(whole_model(options.path))}};
}

}  // namespace tfgraft
