#include "tfgraft/partition/fusing.h"
#include "tfgraft/partition/sharding.h"
#include "tfgraft/partition/stages.h"
#include "tfgraft/passes/names.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/support/error.h"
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

}  // namespace

Report partition(const PartitionOptions& options, const Console& console) {
  const ClusterSpec cluster = read_cluster_spec(options.cluster, options.worker);
  Output output(options.output, options.source.path);
  output.set_runs_on_servers();
  std::optional<StagedOutput> subgraphs;
  if (fs::is_directory(options.subgraph_folder) && !fs::is_empty(options.subgraph_folder) &&
      !fs::exists(options.subgraph_folder / "manifest.json")) {
    throw BadInput("--emit-subgraphs {} holds other files", options.subgraph_folder.string());
  }
  if (!options.subgraph_folder.empty()) subgraphs.emplace(options.subgraph_folder, options.output.force);
  std::optional<Checker> checker = checker_for(options.check);
  Source source = load_source(output.narrow(options.source), console);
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
  if (checker) checker->prepare(source, console);
  console.progress("placing");
  run_passes(model, before_placing);
  std::map<std::string, int> sharded;
  if (const auto limit = options.placement.memory_limit)
    sharded = shard_large_tables(model, *limit, static_cast<int>(cluster.tasks_of("ps").size()));
  prune(model);
  place(model, cluster, options.placement, console.warn);
  const int transfers_before = count_transfers(model, cluster);
  restore_on_each_task(model);
  run_passes(model, after_placing);
  localize_constants(model, cluster);
  std::map<std::string_view, int> unfused;
  if (options.fuse) unfused = fuse_transfers(model, cluster);
  report["partition"] = {{"tasks", describe_tasks(model, cluster)},
                         {"transfers_before", transfers_before},
                         {"transfers_after", count_transfers(model, cluster)},
                         {"unfused", unfused},
                         {"sharded", sharded}};
  if (subgraphs) emit_stages(model, cluster, subgraphs->path());
  if (model.package) model.package->keeps_constants = true;
  report.update(write_checked(source, output, checker ? &*checker : nullptr, console));
  if (subgraphs) subgraphs->publish();
  return report;
}

}  // namespace tfgraft
