#include "tfgraft/workflows/steps.h"

#include "tfgraft/formats/text_form.h"
#include "tfgraft/ir/name_patterns.h"
#include "tfgraft/offload/restore.h"
#include "tfgraft/passes/names.h"
#include "tfgraft/support/error.h"

namespace tfgraft {

void warn_of_unmatched(const Model& model, std::string_view flag, const std::vector<std::string>& patterns,
                       const Console& console) {
  for (const std::string& pattern : patterns) {
    const std::vector<std::string> alone{pattern};
    const auto has_match = [&](const Graph& graph) {
      return std::ranges::any_of(graph.nodes(), [&](const Node* node) { return matches_any(alone, *node); });
    };
    const bool is_in_function =
        std::ranges::any_of(model.functions, [&](const auto& entry) { return has_match(entry.second.body); });
    if (!is_in_function && !has_match(model.graph))
      console.warn(fmt::format("{} '{}' matches no op type or node name in the optimised model", flag, pattern));
  }
}

void inline_and_freeze(Model& model, std::vector<Signature> signatures) {
  model.signatures = std::move(signatures);
  model.pin_interface();
  inline_and_freeze(model);
}

void open_clusters(Model& model, const Console& console) {
  try {
    Model opened = model.clone();
    restore_clusters(opened, cluster_readers(), {.all = true});
    model = std::move(opened);
  } catch (const BadInput& error) {
    console.warn(fmt::format("the figures leave out what is inside clusters: {}", error.what()));
  }
}

void prepare_checker(Checker& checker, const Source& source, const Console& console) {
  // These passes show what the model does with its inputs, and read no weight.
  Model opened = source.model.clone();
  reveal_inputs(opened);
  if (count_clusters(opened, cluster_readers()) > 0) open_clusters(opened, Console());
  checker.prepare(std::move(opened), source.original, console);
}

PipelineOptions passes_before(const BackendEntry& backend, PipelineOptions passes) {
  if (!passes.only.empty()) return passes;
  if (backend.takes_jit_functions) passes.enabled.emplace_back(pass::kUnmarkJit);
  if (backend.narrows_layers)
    passes.enabled.insert(passes.enabled.end(),
                          {pass::kWidenLayers, pass::kWidenWeights, pass::kRaiseFlow, pass::kBags, pass::kRespell});
  for (const Pass& pass : all_passes()) {
    if (pass.makes_composites && backend.takes_composites) passes.enabled.emplace_back(pass.name);
  }
  return passes;
}

Report run_reported_passes(Model& model, PipelineOptions passes, const fs::path& dump_folder, const Console& console) {
  console.progress("optimising");
  passes.warn = console.warn;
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

Report write_checked(Source& source, Output& output, Checker* checker, const Console& console) {
  Report report;
  console.show(source.model);
  const Callable written = output.write(source.model, console);
  if (checker) {
    const Verdict verdict = checker->judge_result(written);
    checker->require_same_answers(verdict);
    report["check"] = describe(verdict);
  }
  report["output"] = output.publish();
  return report;
}

std::string target_of(const ServerOptions& server) {
  if (!server.target.empty())
    return server.target.find("://") == std::string::npos ? "grpc://" + server.target : server.target;
  if (server.cluster.empty()) return "";
  const ClusterSpec cluster = read_cluster_spec(server.cluster, std::nullopt);
  return "grpc://" + cluster.tasks[cluster.worker].address;
}

}  // namespace tfgraft
