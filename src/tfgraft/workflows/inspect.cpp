#include <absl/strings/str_join.h>

#include <algorithm>

#include "tfgraft/analysis/signature_graph.h"
#include "tfgraft/analysis/signature_rows.h"
#include "tfgraft/check/method_calls.h"
#include "tfgraft/interface/twins.h"
#include "tfgraft/offload/report.h"
#include "tfgraft/offload/restore.h"
#include "tfgraft/ops/unknown_namer.h"
#include "tfgraft/passes/names.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/support/error.h"
#include "tfgraft/workflows/steps.h"

namespace tfgraft {
namespace {

constexpr size_t kHeaviestListed = 10;

Report describe_ports(const Model& model, const std::vector<Port>& ports, const Facts& facts, UnknownNamer& namer) {
  Report described = Report::object();
  for (const Port& port : ports) {
    const Value value = port.tensors.size() == 1 ? model.graph.find_value(port.tensors.front()) : Value();
    const auto dims = value && facts[value].dims ? facts[value].dims : Fact::of(port.shape).dims;
    Report shape = dims ? Report::array() : Report();
    for (const Dim& dim : dims.value_or(Dims()))
      shape.push_back(dim.is_number() ? Report(dim.number()) : Report(namer(dim)));
    described[port.key] = {{"tensors", port.tensors}, {"dtype", long_name(port.dtype)}, {"shape", std::move(shape)}};
  }
  return described;
}

Report describe_clusters(const Model& model) {
  Report clusters = Report::array();
  for (const Region& region : regions_of(model)) {
    for (const Node* node : region.graph->nodes()) {
      const ClusterReader* reader = reader_of(cluster_readers(), *node);
      if (!reader) continue;
      clusters.push_back({{"name", node->name()},
                          {"backend", reader->backend_of(*node)},
                          {"compiled", reader->is_compiled(*node)},
                          {"splittable", reader->is_splittable(*node)}});
    }
  }
  return clusters;
}

void describe_nodes(const ModelFacts& facts, Report& report) {
  std::map<std::string, int> ops;
  int64_t parameters = 0;
  double total_work = 0;
  std::vector<std::pair<double, const Node*>> heaviest;
  for (const Region& region : facts.regions()) {
    for (const Node* node : region.graph->nodes()) {
      if (is_computation(*node)) ++ops[node->op().str()];
      if (node->op() == op::Const && is_float(node->output().dtype())) parameters += node->attr<Tensor>("value").size();
      const double work = facts.of(*region.graph).work(*node);
      total_work += work;
      if (work > 0) heaviest.emplace_back(work, node);
    }
  }
  std::ranges::stable_sort(heaviest, std::greater(), &std::pair<double, const Node*>::first);
  heaviest.resize(std::min(heaviest.size(), kHeaviestListed));
  report.update({{"ops", ops}, {"parameters", parameters}, {"flops", 2 * total_work}, {"heaviest", Report::array()}});
  for (const auto& [work, node] : heaviest)
    report["heaviest"].push_back({{"name", node->name()}, {"op", node->op().str()}, {"flops", 2 * work}});
}

/// Each signature may have its own copy of the network, which would be counted again.
Model first_signature_only(const Model& model) {
  Model own = model.clone();
  const auto preferred = std::ranges::find(model.signatures, "serving_default", &Signature::name);
  own.signatures = {preferred == model.signatures.end() ? model.signatures.front() : *preferred};
  own.package.reset();
  own.pin_interface();
  prune(own);
  return own;
}

}  // namespace

Report inspect(const InspectOptions& options, const Console& console) {
  Source source = load_source(options.source, console);
  Model& model = source.model;
  Report report{{"command", "inspect"}, {"input", describe_source(options.source, source)}};
  if (model.package) report["tags"] = model.package->tags;
  inline_and_freeze(model);
  report["clusters"] = describe_clusters(model);
  // The nodes inside clusters say more about a model than the clusters do.
  if (!report["clusters"].empty()) open_clusters(model, console);
  // The checkpoint's bulk is never loaded, and the report is of the model's own devices and reshapes.
  run_passes(model, keep_passes({.disabled = {pass::kClearDevices, pass::kReshapes}},
                                [](const Pass& each) { return each.exact && !each.reads_weights; }));
  {
    const ModelFacts facts(model);
    report.update({{"signatures", Report::object()}, {"methods", Report::object()}});
    for (const Signature& signature : model.signatures) {
      UnknownNamer namer;
      Report& described = report[signature.is_method ? "methods" : "signatures"][signature.name];
      described["inputs"] = describe_ports(model, signature.inputs, facts.of(model.graph), namer);
      described["outputs"] = describe_ports(model, signature.outputs, facts.of(model.graph), namer);
      described["targets"] = signature.targets;
    }
  }
  for (const MethodCall& call : model.package ? calls_of(model.package->objects) : std::vector<MethodCall>()) {
    if (call.path.front() == kSignaturesAttribute) continue;
    const bool is_own = report["methods"].contains(call.entry_point);
    Report& callers = report[is_own ? "methods" : "signatures"][call.entry_point]["called_by"];
    const std::string name = absl::StrJoin(call.path, ".");
    if (callers.empty() || callers.back() != name) callers.push_back(name);
  }
  const Model first = first_signature_only(model);
  report["counted_signature"] = first.signatures.front().name;
  describe_nodes(ModelFacts(first), report);

  run_passes(model, {.only = {pass::kPrune, pass::kControlEdges, pass::kIdentities, pass::kFoldShapes, pass::kAlgebra,
                              pass::kDropout, pass::kConvolutions}});
  const BatchVerdict batch = judge_model(model);
  report["batch"] = {{"splittable", batch.splittable}, {"reason", batch.reason}};
  for (const Signature& signature : model.signatures) {
    if (signature.is_method) continue;
    const std::string objection = batch.splittable ? "" : judge_signature(model, signature);
    report["batch"]["objections"][signature.name] = objection;
    if (!objection.empty()) continue;
    const Graph graph = graph_of_signature(model, signature);
    for (const Port& input : signature.inputs)
      report["batch"]["proved_shapes"][signature.name][input.key] = assumed_shape(graph, input).dims.value();
  }
  set_twins_aside(model);
  if (!options.backend.empty()) run_passes(model, passes_before(backend_named(options.backend), {}));
  console.show(model);
  if (options.backend.empty()) return report;

  const ScratchFolder scratch;
  const BackendEntry& entry = backend_named(options.backend);
  const auto backend = entry.make({entry, options.backend_options, scratch.path()});
  Offloader offloader(model, *backend, {.claims = options.claims}, nullptr);
  const std::vector<Cluster> planned = offloader.first_clusters();
  std::vector<const Cluster*> clusters;
  clusters.reserve(planned.size());
  for (const Cluster& cluster : planned) clusters.push_back(&cluster);
  report["offload"] = {{"backend", options.backend}, {"batch_sizes", Ints()}};
  report["offload"].update(describe_offload(offloader, clusters));
  return report;
}

}  // namespace tfgraft
