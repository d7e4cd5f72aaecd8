#include "tfgraft/workflows/output.h"

#include "tfgraft/analysis/unfilled_variables.h"
#include "tfgraft/check/method_calls.h"
#include "tfgraft/export/finish.h"
#include "tfgraft/formats/model_file.h"
#include "tfgraft/formats/warm_up.h"
#include "tfgraft/interface/methods.h"
#include "tfgraft/interface/twins.h"
#include "tfgraft/support/error.h"
#include "tfgraft/workflows/source.h"

namespace tfgraft {
namespace {

OutputOptions checked_output(OutputOptions options, const fs::path& source) {
  if (!source.empty() && (lies_in(whole_model(source), options.path) || lies_in(options.path, whole_model(source)))) {
    throw BadInput("-o {} would change the model {}; choose a path outside it", options.path.string(), source.string());
  }
  if (options.format == OutputOptions::Format::AsSource) {
    const bool is_meta = lowercase_extension(source) == ".meta";
    const bool saved = fs::is_directory(whole_model(source)) || is_keras_file(source) ||
                       (is_meta && !looks_like_graph_def(options.path));
    if (saved && looks_like_graph_def(options.path)) {
      throw BadInput(
          "-o {} is named like a GraphDef, but a SavedModel stays one; give --format graphdef or --format savedmodel",
          options.path.string());
    }
    options.format = saved ? OutputOptions::Format::SavedModel : OutputOptions::Format::GraphDef;
  }
  if (options.format == OutputOptions::Format::SavedModel && fs::is_regular_file(options.path) &&
      !looks_like_graph_def(options.path)) {
    throw BadInput("-o {} is a file, so even --force will not put a SavedModel's folder in its place",
                   options.path.string());
  }
  return options;
}

Report describe_omissions(const Model& model) {
  Report omissions = Report::array();
  if (!model.package) return omissions;
  for (const auto& [name, reason] : model.package->omissions) omissions.push_back({{"name", name}, {"reason", reason}});
  return omissions;
}

}  // namespace

bool looks_like_graph_def(const fs::path& path) {
  const std::string extension = lowercase_extension(path);
  return extension == ".pb" || extension == ".pbtxt";
}

Output::Output(const OutputOptions& options, const fs::path& source)
    : options_(checked_output(options, source)),
      staged_(options.path, options.force, SavedModelParts{options.path, source}) {}

SourceOptions Output::limit_interface(SourceOptions source) const {
  if (!is_saved_model()) source.interface.no_methods_because = "a GraphDef has no methods";
  if (runs_on_servers_) source.interface.no_methods_because = "a partitioned model runs in a Session";
  return source;
}

void Output::check_variables(const Model& model, const Console& console) const {
  const Node* variable = find_unfilled_variable(model);
  if (!variable) return;
  const std::string fault = fmt::format("the model reads the variable '{}', which nothing fills", variable->name());
  if (model.package) throw BadInput("{}: neither its checkpoint nor its init op gives it a value", fault);
  if (!runs_on_servers_)
    throw BadInput("{}: add its initialiser to --outputs, or give the .meta file beside its checkpoint", fault);
  console.warn(fault + "; another graph must fill it on its server, or add its initialiser to --outputs");
}

Callable Output::write(Model& model, const Console& console) {
  console.progress("writing " + options_.path.string());
  check_variables(model, console);
  if (writes_index_ && is_saved_model()) standalone_ = standalone_form_of(model);
  add_size_checks(model);
  bring_twins_back(model);
  const bool saved = is_saved_model();
  const Signature& first = model.signatures.front();
  const bool had_signatures = first.is_method || (!first.outputs.empty() && !first.outputs.front().encoding.empty());
  const Report omissions = describe_omissions(model);
  if (saved) {
    convert_to_saved_model(model);
  } else {
    convert_to_graph_def(model, console.warn);
  }
  written_ = {{"path", options_.path}, {"format", saved ? "savedmodel" : "graphdef"}, {"nodes", 0}};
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
  keep_methods_in_functions_only(model, describe_objects(model));
  written_["nodes"] = model.node_count();
  written_signatures_ = callable.signatures;
  written_["methods"] = method_names(model);
  written_["dropped"] = saved ? describe_omissions(model) : omissions;
  if (saved) {
    callable.file.tags = model.package->tags;
    callable.python_calls = calls_of(model.package->written_objects);
    callable.file.methods = calls_for_methods(callable.python_calls, callable.signatures);
  }
  callable.has_signature_defs = saved;
  if (saved && model.package->interface_changed && fs::exists(model.package->folder / kWarmUpFile))
    console.warn(fmt::format("the original's {} is left out, since the interface has changed", kWarmUpFile));
  fs::remove_all(staged_.path());
  write_model(model, staged_.path());
  if (!standalone_.index.entry_points.empty()) write_index(standalone_, *model.package, staged_.path());
  return callable;
}

Report Output::publish() {
  written_["bytes"] = size_on_disk(staged_.path());
  staged_.publish();
  return written_;
}

}  // namespace tfgraft
