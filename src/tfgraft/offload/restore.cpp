#include "tfgraft/offload/restore.h"

#include <algorithm>
#include <set>

#include "tfgraft/rewrite/graph_editor.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

/// Puts a copy of a cluster's source in place of its node.
class ClusterExpander {
 public:
  ClusterExpander(GraphEditor& editor, Node& cluster, const Function& source)
      : editor_(editor), graph_(editor.graph()), cluster_(cluster), source_(source) {}

  RestoredNodes expand() {
    if (std::ssize(source_.arguments) > cluster_.num_inputs() || std::ssize(source_.results) != cluster_.num_outputs())
      throw BadInput("its stored graph has other inputs or outputs than it has");
    const RestoredNodes restored = copy_nodes();
    // The cluster's own name stays for as long as something fetches, feeds or waits for it.
    editor_.become_forwarder(cluster_, connect_boundary());
    for (const Node* effect : source_.effects->controls()) graph_.add_control(copy_of(effect), cluster_);
    if (cluster_.fed) return restored;
    for (const auto& [name, node] : restored) reclaim_name(*node, name);
    for (const Value output : cluster_.outputs()) graph_.replace_uses(output, cluster_.input(output.index));
    if (!cluster_.pinned && !cluster_.is_used()) graph_.erase(cluster_);
    return restored;
  }

 private:
  Node& copy_of(const Node* node) const { return *copies_[node->id()]; }

  /// Whether the node must wait for what the cluster did, since it follows no other node that does.
  static bool comes_first(const Node& node) {
    const auto is_given = [](Value input) { return input.node->op().is_any({op::Arg, op::Const}); };
    const auto is_result = [](Use use) { return use.user->op() == op::Retval; };
    if (node.op() == op::Const) return std::ranges::any_of(node.output().uses(), is_result);
    return std::ranges::all_of(node.inputs(), is_given);
  }

  RestoredNodes copy_nodes() {
    const Place place = editor_.place_of(cluster_);
    copies_ = graph_.import(source_.body);
    RestoredNodes restored;
    for (const Node* node : source_.body.nodes()) {
      if (is_function_boundary(*node)) continue;
      restored.emplace_back(node->name(), &copy_of(node));
      editor_.put(copy_of(node), place);
      if (comes_first(*node)) editor_.copy_controls(cluster_, copy_of(node));
    }
    return restored;
  }

  /// Removes the copies of the arguments and results, and returns the values of the results.
  Values connect_boundary() {
    for (int i = 0; i < std::ssize(source_.arguments); ++i)
      graph_.replace_uses(copy_of(source_.arguments[i]).output(), cluster_.input(i));
    Values results;
    for (const Node* result : source_.results) {
      Value value = copy_of(result).input(0);
      if (result->input(0).node->op() == op::Arg && !cluster_.controls().empty()) {
        value = editor_.add(cluster_.name() + "/passed", op::Identity, {value}).output();
        editor_.copy_controls(cluster_, *value.node);
      }
      results.push_back(value);
      graph_.erase(copy_of(result));
    }
    for (const Node* argument : source_.arguments) graph_.erase(copy_of(argument));
    graph_.erase(copy_of(source_.effects));
    return results;
  }

  /// An Identity that kept a fetched name alive gives it back. The name may also have come free: if "y" was taken,
  /// its copy held "y_1" for a while.
  void reclaim_name(Node& restored, const std::string& name) {
    Node* found = graph_.find(name);
    if (!found) return graph_.rename(restored, name);
    Node& holder = *found;
    if (&holder == &restored || !holder.op().is_any({op::Identity, op::IdentityN}) || holder.fed ||
        !holder.controls().empty())
      return;
    const auto forwards = [&](Value held, Value own) {
      return held.node == &cluster_ && cluster_.input(held.index) == own;
    };
    if (!std::ranges::equal(holder.inputs(), restored.outputs(), forwards)) return;
    editor_.substitute(holder, restored.outputs(), restored);
    editor_.inherit_name(holder, restored);
  }

  GraphEditor& editor_;
  Graph& graph_;
  Node& cluster_;
  const Function& source_;
  /// The copied nodes, by the id of their originals.
  std::vector<Node*> copies_;
};

int restore_region(Model& model, const Region& region, const Facts& facts, ClusterReaders readers,
                   const RestoreOptions& options) {
  for (const ClusterReader* reader : readers) {
    if (options.all) reader->unwrap_clusters(*region.graph);
  }
  GraphEditor editor(*region.graph);
  RestoredNodes restored;
  std::set<const ClusterReader*> used;
  int count = 0;
  for (Node* node : region.graph->nodes()) {
    const ClusterReader* reader = node->erased() ? nullptr : reader_of(readers, *node);
    if (!reader || (!options.all && reader->is_compiled(*node))) continue;
    try {
      const Function source = reader->source_of(*node, {model, facts, options});
      std::ranges::copy(ClusterExpander(editor, *node, source).expand(), std::back_inserter(restored));
    } catch (const BadInput& error) {
      throw BadInput("cannot restore cluster '{}': {}", node->name(), error.what());
    }
    used.insert(reader);
    ++count;
  }
  for (const ClusterReader* reader : readers) {
    if (used.contains(reader) && !region.function) reader->mend_restored(*region.graph, restored, options);
  }
  return count;
}

}  // namespace

const ClusterReader* reader_of(ClusterReaders readers, const Node& node) {
  const auto found = std::ranges::find_if(readers, [&](const ClusterReader* each) { return each->recognizes(node); });
  return found == readers.end() ? nullptr : *found;
}

int count_clusters(const Model& model, ClusterReaders readers) {
  const auto count_in = [&](const Graph& graph) {
    return static_cast<int>(
        std::ranges::count_if(graph.nodes(), [&](const Node* node) { return reader_of(readers, *node) != nullptr; }));
  };
  int count = count_in(model.graph);
  for (const std::string& name : model.reachable_functions()) count += count_in(model.find_function(name)->body);
  return count;
}

int restore_clusters(Model& model, ClusterReaders readers, const RestoreOptions& options) {
  const ModelFacts facts(model);
  int count = 0;
  for (const Region& region : facts.regions())
    count += restore_region(model, region, facts.of(*region.graph), readers, options);
  // The clusters checked the sizes of their inputs, on which their nodes rely.
  model.trusted_sizes.are_relied_on |= count > 0;
  return count;
}

}  // namespace tfgraft
