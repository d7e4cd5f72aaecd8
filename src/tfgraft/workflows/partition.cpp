#include "tfgraft/partition/branches.h"
#include "tfgraft/partition/fusing.h"
#include "tfgraft/partition/lookups.h"
#include "tfgraft/partition/restoring.h"
#include "tfgraft/partition/sharding.h"
#include "tfgraft/partition/stages.h"
#include "tfgraft/passes/names.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/rewrite/decompose.h"
#include "tfgraft/rewrite/graph_editor.h"
#include "tfgraft/support/error.h"
#include "tfgraft/tuning/chooser.h"
#include "tfgraft/workflows/bisect.h"
#include "tfgraft/workflows/steps.h"

namespace tfgraft {
namespace {

Report describe_tasks(const Model& model, const ClusterSpec& cluster) {
  const NodeMap<int> task = tasks_of_nodes(model.graph, cluster);
  std::vector<std::pair<int64_t, int64_t>> loads(cluster.tasks.size());
  for (const Node* node : model.graph.nodes()) {
    ++loads[task[*node]].first;
    loads[task[*node]].second += stored_bytes(*node);
  }
  Report tasks = Report::array();
  for (size_t i = 0; i < loads.size(); ++i)
    tasks.push_back({{"device", cluster.tasks[i].device()}, {"nodes", loads[i].first}, {"bytes", loads[i].second}});
  return tasks;
}

/// Also warns of the costly transfers. A small dense layer goes to the worker in each step by design.
Report describe_whole_transfers(const std::vector<WholeTransfer>& transfers, const Console& console) {
  constexpr int64_t kLargeVariableBytes = 1 << 20;
  Report listed = Report::array();
  std::vector<const WholeTransfer*> costly;
  for (const WholeTransfer& transfer : transfers) {
    listed.push_back({{"variable", transfer.variable}, {"tensor", transfer.tensor}, {"bytes", transfer.bytes}});
    if (transfer.is_table || transfer.bytes >= kLargeVariableBytes) costly.push_back(&transfer);
  }
  if (costly.empty()) return listed;
  const WholeTransfer& largest = *costly.front();
  console.warn(fmt::format("each step sends '{}' between tasks, which is as large as all of '{}' ({} bytes){}",
                           largest.tensor, largest.variable, largest.bytes,
                           costly.size() > 1 ? fmt::format("; --report lists {} more", transfers.size() - 1) : ""));
  return listed;
}

/// Keras wraps the gradients that it applies in a custom gradient, whose stop would hide an update from sharding. A
/// stop that no output reads from has no gradient to stop. Returns whether there was one.
bool drop_idle_gradient_stops(Model& model) {
  NodeMap<uint8_t> is_read(model.graph);
  std::vector<const Node*> pending;
  for (const Signature& signature : model.signatures) {
    for (const Port& port : signature.outputs) {
      for (const std::string& tensor : port.tensors) pending.push_back(model.graph.find_value(tensor).node);
    }
  }
  while (!pending.empty()) {
    const Node& node = *pending.back();
    pending.pop_back();
    if (std::exchange(is_read[node], 1) == 1) continue;
    for (const Value input : node.inputs()) pending.push_back(input.node);
  }
  std::vector<Node*> idle = model.graph.nodes();
  std::erase_if(idle, [&](const Node* node) { return !stops_gradient(node->op()) || is_read[*node] == 1; });
  GraphEditor editor(model.graph);
  for (Node* node : idle) editor.become(*node, op::Identity, {node->input(0)}, {});
  return !idle.empty();
}

/// Makes constants of the weights that nothing writes, but for the tables and what its author placed, and then runs the
/// passes that `compile` does.
void prepare_dense_layers(Model& model, const BackendEntry& backend) {
  for (Node* node : model.graph.nodes()) {
    if (node->op() != op::VarHandleOp) continue;
    const bool is_looked_up =
        std::ranges::any_of(node->output().uses(), [](Use use) { return has_trait(*use.user, Trait::Lookup); });
    // A pinned variable is not frozen.
    node->pinned |= is_looked_up || !parse_device_name(node->device.str()).job.empty();
  }
  Refusals still_variables;
  freeze_variables(model, still_variables);
  model.pin_interface();
  run_passes(model, passes_before(backend, {.disabled = {pass::kFreeze, pass::kClearDevices}}));
}

/// A cluster never spans devices, so each stays on the task of its nodes.
Report offload_dense_layers(Model& model, const BackendEntry& backend, Checker* checker, const Console& console) {
  const ChooserOptions options{.backend = std::string(backend.name)};
  Chooser chooser(options, nullptr, NarrowingScope::Nothing, checker, console);
  const Selection clusters = chooser.choose(model, nullptr, {});
  Report report = chooser.describe(clusters);
  model = build_model(model, clusters);
  // Stages are written before the model is, and must hold only ops that TensorFlow knows.
  decompose_composites(model);
  return report;
}

}  // namespace

Report partition(const PartitionOptions& options, const Console& console) {
  const ClusterSpec cluster = read_cluster_spec(options.cluster, options.worker);
  Output output(options.output, options.source.path);
  output.set_runs_on_servers();
  std::optional<StagedOutput> subgraphs;
  if (!options.subgraph_folder.empty())
    subgraphs.emplace(options.subgraph_folder, options.output.force,
                      [&](const fs::path& name) { return is_part_of_stages(options.subgraph_folder, name); });
  CheckOptions check = options.check;
  // The engine moves last bits, so its answers are checked as they are in `compile`.
  check.enabled |= options.compile;
  std::optional<Checker> checker = checker_for(check);
  Source source = load_source(output.limit_interface(options.source), console);
  Model& model = source.model;
  Report report{{"command", "partition"}, {"input", describe_source(options.source, source)}};

  const PipelineOptions before_placing{
      .only = {pass::kPrune, pass::kInline, pass::kLearnRanks, pass::kControlEdges, pass::kIdentities}};
  // None of these moves a bit of any result, and each new node takes the device of the one it replaces.
  const PipelineOptions after_placing{
      .only = {pass::kPrune, pass::kControlEdges, pass::kIdentities, pass::kFoldShapes, pass::kDuplicates}};
  if (find_faulty_rewrite(source, {.only = before_placing.only, .enabled = after_placing.only}, options.check, console,
                          report))
    return report;
  if (checker) prepare_checker(*checker, source, console);
  console.progress("placing");
  const auto simplify = [&] {
    run_passes(model, before_placing);
    if (drop_idle_gradient_stops(model)) run_passes(model, before_placing);
  };
  simplify();
  drop_unused_variables(model);
  if (read_only_needed_rows(model)) run_passes(model, before_placing);
  // A branch that spans tasks cannot be written as stages.
  if (const auto limit = options.placement.memory_limit; limit && !subgraphs) {
    while (lower_branches_that_hold_tables(model, *limit)) {
      simplify();
      if (read_only_needed_rows(model)) run_passes(model, before_placing);
    }
  }
  const BackendEntry& engine = backend_named(kAutomaticBackend);
  if (options.compile) prepare_dense_layers(model, engine);
  std::map<std::string, int> sharded;
  if (const auto limit = options.placement.memory_limit) {
    sharded =
        shard_large_tables(model, {.limit = *limit,
                                   .servers = static_cast<int>(cluster.tasks_of("ps").size()),
                                   .only_on_servers = options.placement.strategy == PlacementOptions::Strategy::Star,
                                   .emits_stages = subgraphs.has_value()});
  }
  prune(model);
  place(model, cluster, options.placement, console.warn);
  const int transfers_before = count_transfers(model, cluster);
  restore_on_each_task(model);
  run_passes(model, after_placing);
  const Report whole_transfers = describe_whole_transfers(find_whole_transfers(model, cluster), console);
  const int distinct_lookups = send_distinct_ids(model, cluster, options.distinct_ids);
  localize_constants(model, cluster);
  std::map<std::string_view, int> unfused;
  if (options.fuse) unfused = fuse_transfers(model, cluster);
  if (options.compile) {
    report["offload"] = offload_dense_layers(model, engine, checker ? &*checker : nullptr, console);
    localize_constants(model, cluster);
  }
  report["partition"] = {{"tasks", describe_tasks(model, cluster)},
                         {"transfers_before", transfers_before},
                         {"transfers_after", count_transfers(model, cluster)},
                         {"unfused", unfused},
                         {"sharded", sharded},
                         {"whole_transfers", whole_transfers},
                         {"distinct_lookups", distinct_lookups}};
  if (subgraphs) emit_stages(model, cluster, subgraphs->path());
  if (model.package) model.package->keeps_constants = true;
  report.update(write_checked(source, output, checker ? &*checker : nullptr, console));
  if (subgraphs) subgraphs->publish();
  return report;
}

}  // namespace tfgraft
