#include "tfgraft/partition/fusing.h"

#include <algorithm>

#include "tfgraft/analysis/demand.h"
#include "tfgraft/ops/signature.h"
#include "tfgraft/partition/placement.h"
#include "tfgraft/partition/stages.h"
#include "tfgraft/passes/rewriter.h"

namespace tfgraft {
namespace {

/// Past this, copying a tensor twice costs more than the call that it saves.
constexpr double kLargestFusedBytes = 128 * 1024;
/// Sending sizes takes a second tensor, so fewer would gain nothing.
constexpr size_t kFewestRagged = 3;

/// A value and its readers on one other task.
struct Crossing {
  Value value;
  Dims dims;
  std::vector<Use> uses;
};

class Fuser {
 public:
  Fuser(Graph& graph, Symbol source, Symbol destination) : graph_(graph), source_(source), destination_(destination) {}

  void pack(const std::vector<Crossing>& group) {
    Values parts;
    for (const Crossing& each : group) parts.push_back(each.value);
    const Value packed = op(source_, "Pack", parts);
    deliver(group, op(destination_, "Unpack", {packed}, {{"num", std::ssize(group)}}).node->outputs());
  }

  void concatenate(const std::vector<Crossing>& group) {
    Values flat;
    Values measures;
    Ints measure_lengths{std::ssize(group)};
    Values sizes;
    Ints fixed_sizes;
    for (const Crossing& each : group) {
      flat.push_back(op(source_, "Reshape", {each.value, ints(source_, {-1})}));
      const auto known = to_numbers(each.dims);
      fixed_sizes.push_back(known ? checked_product(*known).value() : -1);
      if (known) continue;
      measures.push_back(op(source_, "Shape", {each.value}));
      measure_lengths.push_back(std::ssize(each.dims));
    }
    Values shapes;
    Value lengths;
    if (measures.empty()) {
      lengths = ints(destination_, fixed_sizes);
    } else {
      for (const Value part : flat) sizes.push_back(op(source_, "Shape", {part}));
      sizes.insert(sizes.end(), measures.begin(), measures.end());
      shapes = split(join(sizes), ints(destination_, measure_lengths), measure_lengths.size());
      lengths = shapes.front();
    }
    Values parts = split(join(flat), lengths, group.size());
    for (size_t i = 0, next_shape = 1; i < group.size(); ++i) {
      parts[i] =
          op(destination_, "Reshape",
             {parts[i], fixed_sizes[i] < 0 ? shapes[next_shape++] : ints(destination_, to_sizes(group[i].dims))});
    }
    deliver(group, parts);
  }

 private:
  Value op(Symbol device, std::string_view type, const Values& inputs, Attrs attrs = {}) {
    Node& node = add_op(graph_, (device == source_ ? "tfgraft_send/" : "tfgraft_receive/") + std::string(type), type,
                        inputs, std::move(attrs));
    node.device = device;
    return node.output();
  }
  Value constant(Symbol device, const Tensor& value) {
    return op(device, "Const", {}, {{"dtype", value.dtype()}, {"value", value}});
  }
  Value ints(Symbol device, const Ints& numbers) { return constant(device, Tensor::vector(DType::I32, numbers)); }

  Value join(Values parts) {
    parts.push_back(constant(source_, Tensor::scalar(DType::I32, 0)));
    return op(source_, "ConcatV2", parts);
  }
  Values split(Value joined, Value lengths, size_t count) {
    const Value axis = constant(destination_, Tensor::scalar(DType::I32, 0));
    return op(destination_, "SplitV", {joined, lengths, axis}, {{"num_split", static_cast<int64_t>(count)}})
        .node->outputs();
  }

  void deliver(const std::vector<Crossing>& group, const Values& parts) {
    for (size_t i = 0; i < group.size(); ++i) {
      for (const Use use : group[i].uses) graph_.set_input(*use.user, use.slot, parts[i]);
    }
  }

  Graph& graph_;
  Symbol source_;
  Symbol destination_;
};

std::string_view obstacle(Value value, const Staging& schedule, const Facts& facts) {
  const DType dtype = value.dtype();
  if (is_ref(dtype) ||
      !(is_float(dtype) || is_index(dtype) || dtype == DType::Bool || dtype == DType::String || dtype == DType::U8)) {
    return "it is a reference, a handle, or of a type that cannot be joined";
  }
  if (schedule.frames.of(*value.node) != 0 || is_switch(*value.node)) return "it is inside a loop, or starts a branch";
  if (facts[value].rank() < 0) return "its rank is unknown";
  return estimated_bytes(value, facts) > kLargestFusedBytes ? "it is too large to gain" : "";
}

void merge_control_edges(Graph& graph, const ClusterSpec& cluster, const Staging& schedule) {
  for (Node* node : schedule.order) {
    std::map<int, std::vector<Node*>> by_task;
    for (Node* control : is_merge(*node) ? std::span<Node* const>() : node->controls()) {
      if (schedule.task[*control] != schedule.task[*node]) by_task[schedule.task[*control]].push_back(control);
    }
    for (const auto& [task, controls] : by_task) {
      if (controls.size() < 2) continue;
      Node& all_done = add_op(graph, "tfgraft_send/NoOp", "NoOp", {});
      all_done.device = Symbol(cluster.tasks[task].device());
      for (Node* control : controls) {
        graph.remove_control(*control, *node);
        graph.add_control(*control, all_done);
      }
      graph.add_control(all_done, *node);
    }
  }
}

}  // namespace

void localize_constants(Model& model, const ClusterSpec& cluster) {
  Graph& graph = model.graph;
  const NodeMap<int> task = tasks_of_nodes(graph, cluster);
  for (Node* node : graph.nodes()) {
    if (node->op() != "Const" || node->fed || !node->controls().empty()) continue;
    std::map<int, std::vector<Use>> readers;
    for (const Use use : node->output().uses()) readers[task[*use.user]].push_back(use);
    if (readers.size() > 1 && stored_bytes(*node) >= kWeightBytes) continue;
    for (const auto& [reader, uses] : readers) {
      Node& copy = reader == readers.begin()->first ? *node : graph.add_like(*node, node->name());
      copy.device = Symbol(cluster.tasks[reader].device());
      for (const Use use : uses) graph.set_input(*use.user, use.slot, copy.output());
    }
  }
}

std::map<std::string_view, int> fuse_transfers(Model& model, const ClusterSpec& cluster) {
  const Staging schedule(model, cluster);
  const Demand demand(model, schedule.order);
  Facts facts(model, model.graph);
  facts.infer_all(schedule.order);
  // Tensors of one key can wait for one another without a cycle, die together, and are needed by the same fetches.
  struct Key {
    int source, destination, stage, liveness;
    DType dtype;
    Demand::Fetches needers;
    bool operator<(const Key& other) const {
      const auto tied = [](const Key& key) {
        return std::tie(key.source, key.destination, key.stage, key.liveness, key.dtype, key.needers);
      };
      return tied(*this) < tied(other);
    }
  };
  std::map<Key, std::vector<Crossing>> groups;
  std::map<std::string_view, int> left;
  for (const Node* node : schedule.order) {
    for (const Value value : node->outputs()) {
      std::map<int, std::vector<Use>> readers;
      for (const Use use : value.uses()) {
        if (schedule.task[*use.user] != schedule.task[*node] && !use.user->fed)
          readers[schedule.task[*use.user]].push_back(use);
      }
      const std::string_view reason = readers.empty() ? "" : obstacle(value, schedule, facts);
      if (!reason.empty()) left[reason] += static_cast<int>(readers.size());
      if (!reason.empty()) continue;
      for (auto& [destination, uses] : readers) {
        Key key{schedule.task[*node],     destination,   schedule.stage[*node],
                schedule.liveness[*node], value.dtype(), demand.needers(*uses.front().user)};
        for (const Use use : uses)
          std::ranges::transform(key.needers, demand.needers(*use.user), key.needers.begin(), std::bit_or<>());
        groups[key].push_back({value, *facts[value].dims, std::move(uses)});
      }
    }
  }
  for (const auto& [key, crossings] : groups) {
    Fuser fuser(model.graph, Symbol(cluster.tasks[key.source].device()),
                Symbol(cluster.tasks[key.destination].device()));
    const bool alike = std::ranges::all_of(
        crossings, [&, &first = crossings.front()](const Crossing& each) { return each.dims == first.dims; });
    const bool fixed =
        std::ranges::all_of(crossings, [](const Crossing& each) { return to_numbers(each.dims).has_value(); });
    if (crossings.size() < (alike || fixed ? 2 : kFewestRagged)) {
      left["too few others cross with it"] += static_cast<int>(crossings.size());
    } else {
      alike ? fuser.pack(crossings) : fuser.concatenate(crossings);
    }
  }
  merge_control_edges(model.graph, cluster, schedule);
  return left;
}

}  // namespace tfgraft
