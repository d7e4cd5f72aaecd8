#include "tfgraft/offload/restore.h"

#include "tfgraft/interface/twins.h"
#include "tfgraft/passes/names.h"
#include "tfgraft/support/error.h"
#include "tfgraft/workflows/steps.h"

namespace tfgraft {
namespace {

/// Any node of the original may be asked for by name, so none is pruned, and frozen variables keep their readers.
Model load_original(const fs::path& path, bool skip_invalid_edges, const Console& console) {
  Model original = read_any_model(path, {.skip_invalid_edges = skip_invalid_edges, .warn = console.warn});
  if (original.package) inline_and_freeze(original, original.signatures);
  return original;
}

}  // namespace

Report restore(const RestoreCommandOptions& options, const Console& console) {
  Output output(options.output, options.source.path);
  std::optional<Checker> checker = checker_for(options.check);
  std::optional<Model> original;
  if (!options.original.empty()) original = load_original(options.original, options.source.skip_invalid_edges, console);
  // Nothing may wait for these now, but a restored node may.
  SourceOptions source_options = output.limit_interface(options.source);
  std::vector<std::string>& awaited = source_options.interface.spared.emplace();
  if (original) {
    for (const Node* node : original->graph.nodes()) {
      if (!node->dependents().empty()) awaited.push_back(node->name());
    }
  }
  Source source = load_source(source_options, console);
  Model& model = source.model;
  Report report{{"command", "restore"}, {"input", describe_source(options.source, source)}};

  inline_and_freeze(model);
  if (checker) prepare_checker(*checker, source, console);
  set_twins_aside(model);
  int rounded_weights = 0;
  report["restored"] = restore_clusters(model, cluster_readers(),
                                        {.all = options.all,
                                         .original = original ? &*original : nullptr,
                                         .skip_invalid_edges = options.source.skip_invalid_edges,
                                         .warn = console.warn,
                                         .on_rounded_weight = [&] { ++rounded_weights; }});
  report["rounded_weights"] = rounded_weights;
  model.signatures.pop_back();
  model.pin_interface();
  run_passes(model, {.only = {pass::kPrune, pass::kTrimCalls}});
  // Inlined calls wait for all their arguments, which would keep the clusters' packed weights beside the restored ones.
  if (model.package) run_passes(model, {.only = {pass::kControlEdges, pass::kIdentities, pass::kPrune}});
  report["remaining"] = count_clusters(model, cluster_readers());

  report.update(write_checked(source, output, checker ? &*checker : nullptr, console));
  return report;
}

}  // namespace tfgraft
