#include "tfgraft/interface/twins.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "tfgraft/analysis/computations.h"
#include "tfgraft/analysis/restorations.h"
#include "tfgraft/analysis/signature_graph.h"
#include "tfgraft/ops/op.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/rewrite/call_edits.h"
#include "tfgraft/rewrite/graph_editor.h"

namespace tfgraft {
namespace {

/// The nodes of some ports, in the order of their names.
std::set<std::string> nodes_named_by(const std::vector<Port>& ports) {
  std::set<std::string> names;
  for (const Port& port : ports) {
    for (const std::string& tensor : port.tensors) names.emplace(split_tensor_name(tensor).first);
  }
  return names;
}

/// Whether the signature's inputs are plain placeholders, and no other signature names them or its outputs.
bool has_ports_of_its_own(const Model& model, const Signature& signature) {
  std::set<std::string> own = nodes_named_by(signature.inputs);
  const auto is_placeholder = [&](const std::string& name) { return model.graph.find(name)->op() == op::Placeholder; };
  if (!signature.targets.empty() || signature.outputs.empty() || !std::ranges::all_of(own, is_placeholder))
    return false;
  for (const std::string& name : nodes_named_by(signature.outputs)) {
    if (!own.insert(name).second) return false;
  }
  const auto names_any = [&](const std::vector<Port>& ports) {
    return std::ranges::any_of(nodes_named_by(ports), [&](const std::string& name) { return own.contains(name); });
  };
  return std::ranges::none_of(model.signatures, [&](const Signature& other) {
    return &other != &signature && (names_any(other.inputs) || names_any(other.outputs));
  });
}

Twin twin_of(const Signature& signature, const Computation& own, const std::string& name, const Computation& other) {
  Twin twin{signature, name};
  for (size_t i = 0; i < own.arguments.size(); ++i) twin.counterparts[own.arguments[i]] = other.arguments[i];
  for (const auto& [tensor, number] : own.numbers) twin.counterparts[tensor] = other.results.at(number);
  return twin;
}

/// A loop or a branch must have bodies of its own.
void copy_bodies(Model& model, Node& caller) {
  rename_bodies(caller, [&](const std::string& name) {
    if (!model.find_function(name) || !model.find_function(name)->exclusive) return name;
    Function copy = model.find_function(name)->clone();
    copy.exclusive = true;
    for (Node* node : copy.body.nodes()) copy_bodies(model, *node);
    return model.add_function(name, std::move(copy));
  });
}

class TwinMaker {
 public:
  TwinMaker(Model& model, const Twin& twin)
      : model_(model),
        graph_(model.graph),
        twin_(twin),
        prefix_(*nodes_named_by(twin.signature.outputs).begin() + '/') {}

  void run() {
    for (const std::string& name : nodes_named_by(twin_.signature.inputs)) make_room_for(name);
    for (const std::string& name : nodes_named_by(twin_.signature.outputs)) make_room_for(name);
    for (const Port& port : twin_.signature.inputs) {
      for (const std::string& tensor : port.tensors) {
        const Node& input = *counterpart_of(tensor).node;
        copies_[&input] = &graph_.add_like(input, split_tensor_name(tensor).first);
      }
    }
    std::vector<Node*> nodes =
        evaluation_order(graph_, *std::ranges::find(model_.signatures, twin_.other, &Signature::name));
    std::erase_if(nodes, [](const Node* node) {
      return node->fed || makes_resource(*node) || (node->op() == op::Const && node->controls().empty());
    });
    for (const Node* node : nodes) add_copy(*node);
    for (const Node* node : nodes) add_edges(*node);
    add_outputs();
  }

 private:
  Value counterpart_of(const std::string& tensor) const { return graph_.find_value(twin_.counterparts.at(tensor)); }
  Node& copy_of(Node& node) const { return copies_.contains(&node) ? *copies_.at(&node) : node; }

  void make_room_for(const std::string& name) {
    if (Node* holder = graph_.find(name)) graph_.rename(*holder, name + "/other");
  }

  void add_copy(const Node& node) {
    Node& copy = *(copies_[&node] = &graph_.add_like(node, prefix_ + node.name()));
    free_to_rename_.insert(&copy);
    if (is_enter(node)) copy.attrs.set("frame_name", prefix_ + node.text("frame_name"));
    copy.attrs.erase("_class");
    copy_bodies(model_, copy);
  }

  void add_edges(const Node& node) {
    Node& copy = *copies_.at(&node);
    for (const Value input : node.inputs()) graph_.add_input(copy, copy_of(*input.node).output(input.index));
    for (Node* control : node.controls()) graph_.add_control(copy_of(*control), copy);
  }

  void add_outputs() {
    std::map<std::string, Values> by_node;
    for (const Port& port : twin_.signature.outputs) {
      for (const std::string& tensor : port.tensors) {
        const auto [name, index] = split_tensor_name(tensor);
        const Value value = copy_of(*counterpart_of(tensor).node).output(counterpart_of(tensor).index);
        Values& values = by_node[std::string(name)];
        // An output of the node that no port names only holds a place.
        values.resize(std::max<size_t>(values.size(), index + 1), value);
        values[index] = value;
      }
    }
    for (const auto& [name, values] : by_node) {
      Node& copy = *values.front().node;
      if (values == copy.outputs() && free_to_rename_.erase(&copy) > 0) {
        graph_.rename(copy, name);
      } else {
        GraphEditor(graph_).add(name, values.size() == 1 ? op::Identity : op::IdentityN, values);
      }
    }
  }

  Model& model_;
  Graph& graph_;
  const Twin& twin_;
  std::string prefix_;
  absl::flat_hash_map<const Node*, Node*> copies_;
  std::set<const Node*> free_to_rename_;
};

}  // namespace

void set_twins_aside(Model& model) {
  if (!model.package || std::ranges::count(model.signatures, false, &Signature::is_method) < 2) return;
  std::vector<const Signature*> candidates;
  for (const Signature& signature : model.signatures) {
    if (!signature.is_method && has_ports_of_its_own(model, signature)) candidates.push_back(&signature);
  }
  std::ranges::stable_partition(candidates, [](const Signature* each) { return each->name == "serving_default"; });
  std::vector<Twin>& twins = model.package->twins;
  ComputationNumbering numbering(model);
  std::map<std::string, Computation> kept;
  for (const Signature* signature : candidates) {
    const std::optional<Computation> own = numbering.of(*signature);
    if (!own) continue;
    const auto other = std::ranges::find_if(kept, [&](const auto& entry) { return own->is_same_as(entry.second); });
    if (other == kept.end()) {
      kept.emplace(signature->name, *own);
    } else {
      twins.push_back(twin_of(*signature, *own, other->first, other->second));
    }
  }
  const auto is_twin = [&](const Signature& signature) {
    return std::ranges::any_of(twins, [&](const Twin& twin) { return twin.signature.name == signature.name; });
  };
  if (std::erase_if(model.signatures, is_twin) == 0) return;
  model.pin_interface();
  prune(model);
}

void bring_twins_back(Model& model) {
  if (!model.package || model.package->twins.empty()) return;
  for (const Twin& twin : std::exchange(model.package->twins, {})) {
    TwinMaker(model, twin).run();
    const auto place = std::ranges::find_if(
        model.signatures, [&](const Signature& each) { return each.is_method || each.name > twin.signature.name; });
    model.signatures.insert(place, twin.signature);
  }
  model.pin_interface();
}

}  // namespace tfgraft
