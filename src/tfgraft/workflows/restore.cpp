#include "tfgraft/offload/restore.h"

#include "tfgraft/formats/model_file.h"
#include "tfgraft/ir/error.h"
#include "tfgraft/workflows/steps.h"

namespace tfgraft {
namespace {

/// Any of its nodes may be asked for by name, so none is pruned, and frozen variables keep their readers.
Model load_original(const fs::path& path, const Console& console) {
  Model original = read_model(path, {.warn = console.warn});
  if (!original.package) return original;
  original.pin_interface();
  inline_and_freeze(original);
  return original;
}

}  // namespace

Report restore(const RestoreCommandOptions& options, const Console& console) {
  Output output(options.output, options.source.path);
  std::optional<Checker> checker;
  if (options.check.enabled) checker.emplace(options.check);
  Source source = load_source(options.source, console);
  Model& model = source.model;
  Report report{{"command", "restore"}, {"input", describe_source(options.source, source)}};
  std::optional<Model> original;
  if (!options.original.empty()) original = load_original(options.original, console);

  inline_and_freeze(model);
  report["restored"] = restore_clusters(model, {options.all, original ? &*original : nullptr, console.warn});
  report["remaining"] = count_clusters(model);
  run_passes(model, {.only = {"prune", "trim-calls"}});

  report.update(write_checked(source, output, checker ? &*checker : nullptr, console));
  return report;
}

}  // namespace tfgraft
