#include "tfgraft/partition/stages.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "tfgraft/analysis/deadness.h"
#include "tfgraft/analysis/demand.h"
#include "tfgraft/formats/model_file.h"
#include "tfgraft/partition/placement.h"
#include "tfgraft/rewrite/graph_editor.h"
#include "tfgraft/support/error.h"
#include "tfgraft/support/files.h"
#include "tfgraft/support/json.h"

namespace tfgraft {
namespace {

constexpr const char* kManifestFile = "manifest.json";

struct Stage {
  std::vector<Node*> nodes;
  Json inputs = Json::array();
  std::set<std::string> outputs;
  std::set<std::string> targets;
  std::set<size_t> after;
};

class StageWriter {
 public:
  StageWriter(const Model& model, const ClusterSpec& cluster)
      : model_(model),
        cluster_(cluster),
        staging_(model, cluster),
        demand_(model, staging_.order),
        position_(model.graph) {
    // Whatever needs a node needs its inputs too, so among equal stages the more needed come first.
    std::map<std::tuple<int, int, Demand::Fetches, int>, std::vector<Node*>> grouped;
    for (Node* node : staging_.order) {
      grouped[{staging_.stage[*node], -std::ssize(demand_.names(*node)), demand_.needers(*node), staging_.task[*node]}]
          .push_back(node);
    }
    for (auto& [key, nodes] : grouped) {
      for (const Node* node : nodes) position_[*node] = stages_.size();
      stages_.push_back({std::move(nodes)});
    }
  }

  void write(const fs::path& folder) {
    fs::create_directories(folder);
    Model part = model_.clone();
    part.package.reset();
    for (auto& [name, function] : part.functions) forget_tasks(function.body);
    for (size_t index = 0; index < stages_.size(); ++index) {
      part.graph = Graph();
      complete(index, part.graph);
      write_model(part, folder / file_name(index));
    }
    Json manifest = Json::array();
    for (size_t index = 0; Stage & stage : stages_) {
      for (const Node* node : stage.nodes) {
        if (!node->pinned || node->fed) continue;
        stage.targets.insert(node->name());
        for (const Value output : node->outputs()) stage.outputs.insert(output.name());
      }
      const Node& first = *stage.nodes.front();
      manifest.push_back({{"file", file_name(index++)},
                          {"task", cluster_.tasks[staging_.task[first]].device()},
                          {"needed_by", demand_.names(first)},
                          {"after", stage.after},
                          {"inputs", stage.inputs},
                          {"outputs", stage.outputs},
                          {"targets", stage.targets}});
    }
    const Json whole{{"stages", manifest}, {"signatures", describe_signatures()}, {"loading", describe_loading()}};
    write_file(folder / kManifestFile, to_json_text(whole, 1) + '\n');
  }

 private:
  Json describe_signatures() const {
    Json signatures = Json::object();
    for (const Signature& signature : model_.signatures) {
      for (const auto& [side, ports] : {std::pair{"inputs", &signature.inputs}, {"outputs", &signature.outputs}}) {
        Json& tensors = signatures[signature.name][side] = Json::object();
        for (const Port& port : *ports) {
          tensors[port.key] = port.tensors.size() == 1 ? Json(port.tensors.front()) : Json(port.tensors);
        }
      }
    }
    return signatures;
  }

  /// What a SavedModel's loader would run, and the tensors that it would feed.
  Json describe_loading() const {
    Json loading{{"ops", Json::array()}, {"checkpoint", ""}, {"assets", Json::object()}};
    if (!model_.package) return loading;
    for (const Node* node : model_.loading_ops()) loading["ops"].push_back(node->name());
    loading["checkpoint"] = model_.package->checkpoint_prefix_tensor;
    for (const Asset& asset : model_.package->assets) loading["assets"][asset.tensor] = asset.file;
    return loading;
  }

  static std::string file_name(size_t index) { return fmt::format("stage-{}.pb", index); }

  /// A variable's or a table's node is repeated in each stage that uses it, and finds the same state by its shared
  /// name.
  static Node& repeat_state(Graph& graph, const Node& node) {
    if (Node* present = graph.find(node.name())) return *present;
    Node& copy = graph.add_like(node, node.name());
    if (copy.attrs.find("shared_name") && copy.text("shared_name").empty()) copy.attrs.set("shared_name", node.name());
    return copy;
  }

  void require_plain(const Node& source, const Node& user) const {
    if (staging_.frames.of(source) == 0 && staging_.liveness[source] == 0 && !is_switch(source)) return;
    throw BadInput("--emit-subgraphs: a loop or branch spans stages between '{}' and '{}', so they cannot run alone",
                   source.name(), user.name());
  }

  Value receive(size_t index, Graph& graph, Value value, const Node& user) {
    const Node& source = *value.node;
    if (value.dtype() == DType::Resource || is_ref(value.dtype())) {
      if (!source.inputs().empty())
        throw BadInput("--emit-subgraphs: the handle '{}' would have to be copied to a later stage", value.name());
      if (staging_.task[source] == staging_.task[user]) return repeat_state(graph, source).output(value.index);
    }
    require_plain(source, user);
    Stage& stage = stages_[index];
    const Node& feed =
        GraphEditor(graph).add("tfgraft_input", op::Placeholder, {}, {{"dtype", base_type(value.dtype())}});
    Json input{{"placeholder", feed.output().name()}, {"tensor", value.name()}, {"from", "caller"}};
    if (!source.fed) {
      input["from"] = staging_.task[source] == staging_.task[user] ? "local" : "remote";
      stages_[position_[source]].outputs.insert(value.name());
      stage.after.insert(position_[source]);
    }
    stage.inputs.push_back(std::move(input));
    return feed.output();
  }

  void complete(size_t index, Graph& graph) {
    Stage& stage = stages_[index];
    for (const Node* node : stage.nodes) {
      repeat_state(graph, *node);
      if (node->fed)
        stage.inputs.push_back(
            {{"placeholder", node->output().name()}, {"tensor", node->output().name()}, {"from", "caller"}});
    }
    absl::flat_hash_map<Value, Value> received;
    for (const Node* node : stage.nodes) {
      Node& copy = *graph.find(node->name());
      for (const Value input : node->inputs()) {
        const bool inside = position_[*input.node] == index;
        if (!inside && !received.contains(input)) received[input] = receive(index, graph, input, *node);
        graph.add_input(copy, inside ? graph.find(input.node->name())->output(input.index) : received[input]);
      }
      for (const Node* control : node->controls()) {
        if (position_[*control] == index) {
          graph.add_control(*graph.find(control->name()), copy);
          continue;
        }
        require_plain(*control, *node);
        stages_[position_[*control]].targets.insert(control->name());
        stage.after.insert(position_[*control]);
      }
    }
    forget_tasks(graph);
  }

  /// A stage may run in any Session, so its nodes keep only their kind of device.
  static void forget_tasks(Graph& graph) {
    for (Node* node : graph.nodes()) node->device = Symbol(parse_device_name(node->device.str()).device);
  }

  const Model& model_;
  const ClusterSpec& cluster_;
  Staging staging_;
  Demand demand_;
  NodeMap<size_t> position_;
  std::vector<Stage> stages_;
};

}  // namespace

Staging::Staging(const Model& model, const ClusterSpec& cluster)
    : order(topological_order(model.graph)),
      frames(model.graph, order),
      task(tasks_of_nodes(model.graph, cluster)),
      stage(model.graph),
      liveness(liveness_classes(model.graph, order, frames)) {
  // Through a back edge a node can depend on a later one, so all of a loop is given the stage of its latest part.
  // Each round settles at least one loop.
  int rounds = 0;
  for (bool again = true; again; ++rounds) {
    again = false;
    std::vector<int> latest(frames.count());
    const auto outermost = [&](int frame) {
      while (frames[frame].parent != 0) frame = frames[frame].parent;
      return frame;
    };
    for (const Node* node : order) {
      node->for_each_predecessor([&](const Node& source) {
        const bool crosses = task[source] != task[*node] && frames.of(source) == 0;
        stage[*node] = std::max(stage[*node], stage[source] + (crosses ? 1 : 0));
      });
      int& of_loop = latest[outermost(frames.of(*node))];
      of_loop = std::max(of_loop, stage[*node]);
    }
    for (const Node* node : order) {
      if (frames.of(*node) == 0 || stage[*node] == latest[outermost(frames.of(*node))]) continue;
      if (rounds > frames.count()) throw BadInput("the loop of node '{}' depends on its own result", node->name());
      stage[*node] = latest[outermost(frames.of(*node))];
      again = true;
    }
  }
}

int count_transfers(const Model& model, const ClusterSpec& cluster) {
  const NodeMap<int> task = tasks_of_nodes(model.graph, cluster);
  absl::flat_hash_set<std::pair<Value, int>> transfers;
  for (const Node* node : model.graph.nodes()) {
    const auto note = [&](Value value) {
      if (task[*value.node] != task[*node]) transfers.emplace(value, task[*node]);
    };
    std::ranges::for_each(node->inputs(), note);
    for (const Node* control : node->controls()) note(control->output(-1));
  }
  return static_cast<int>(transfers.size());
}

void emit_stages(const Model& model, const ClusterSpec& cluster, const fs::path& folder) {
  StageWriter(model, cluster).write(folder);
}

bool is_part_of_stages(const fs::path& folder, const fs::path& name) {
  if (!fs::is_regular_file(folder / kManifestFile)) return false;
  const Json manifest = Json::parse(read_text_file(folder / kManifestFile), nullptr, false);
  if (!manifest.contains("stages") || !manifest.contains("signatures") || !manifest.contains("loading")) return false;
  const auto is_named = [&](const Json& stage) { return stage.contains("file") && stage["file"] == name.string(); };
  return name == kManifestFile || std::ranges::any_of(manifest["stages"], is_named);
}

}  // namespace tfgraft
