#include "tfgraft/offload/selection.h"

#include <algorithm>
#include <bit>

#include "tfgraft/passes/structure.h"

namespace tfgraft {
namespace {

/// A chunk of about this many multiply-adds takes one core a millisecond or so, which dwarfs the cost of starting it.
constexpr double kWorkPerChunk = 5e7;

}  // namespace

Selection select_all(const std::vector<const CompiledCluster*>& clusters) {
  Selection selection;
  for (const CompiledCluster* compiled : clusters) {
    const Cluster& cluster = compiled->job.cluster;
    const auto rows = std::bit_ceil(static_cast<uint64_t>(kWorkPerChunk / std::max(cluster.work, 1.0)));
    const bool chunked = cluster.batch.splittable && compiled->backend->follows_chunk_rows();
    selection.push_back({compiled, {.chunk_rows = chunked ? static_cast<int64_t>(rows) : 0}});
  }
  return selection;
}

Model build_model(const Model& model, Selection selection) {
  // Equal selections give equal bytes, in whatever order they were made. Clusters that hold loops go first, before
  // another backend prunes the functions that only they call.
  std::ranges::sort(selection, {}, [](const Choice& choice) {
    return std::tuple(!choice.compiled->backend->takes_control_flow(), std::string_view(choice.cluster().region.name),
                      choice.cluster().members.front()->id());
  });
  Model copy = model.clone();
  std::vector<const Cluster*> sources;
  for (const Choice& choice : selection) sources.push_back(&choice.cluster());
  const auto nodes = replace_clusters(model, copy, sources);
  std::vector<Installation> installations;
  for (size_t i = 0; i < selection.size(); ++i) {
    const CompiledCluster& compiled = *selection[i].compiled;
    installations.push_back(
        {nodes[i].first, nodes[i].second, &compiled.job, &compiled.artifact, selection[i].schedule});
    if (i + 1 == selection.size() || selection[i + 1].compiled->backend != compiled.backend)
      compiled.backend->install(copy, std::exchange(installations, {}));
  }
  Refusals none;
  trim_calls(copy, none);
  prune(copy, none);
  return copy;
}

}  // namespace tfgraft
