#include "tfgraft/interface/captures.h"

#include "tfgraft/analysis/calls.h"
#include "tfgraft/analysis/restorations.h"
#include "tfgraft/formats/object_graph.h"
#include "tfgraft/rewrite/graph_editor.h"

namespace tfgraft {
namespace {

/// The name of the resource that a value is, seen through calls. A model gains one each time it is loaded and saved.
std::string identity_behind(const Model& model, Value value) {
  constexpr int kMostSteps = 256;
  for (int step = 0; step < kMostSteps; ++step) {
    const auto site = is_plain_call(*value.node) ? any_call_site(model, *value.node) : std::nullopt;
    if (!site && value.node->op() != op::Identity) break;
    value = (site ? site->bodies.front()->results[value.index] : value.node)->input(0);
  }
  return shared_identity_of(*value.node);
}

}  // namespace

Captures::Captures(Model& model) : model_(model) {
  for (const auto& [object, value] : captured_in_main_graph(model)) {
    // An initialiser's read of an asset waits for the path to be fed, which a method's must not.
    if (value.node->controls().empty()) by_object_.try_emplace(object, value);
  }
  for (const Restoration& each : restorations_of(model)) {
    const Node* handle = each.handle.node;
    if (each.op == op::AssignVariableOp && model.graph.find(handle->name()) == handle)
      by_checkpoint_key_.try_emplace(each.keys.front(), each.handle);
  }
  for (const Node* node : model.graph.nodes()) {
    if (makes_resource(*node)) by_shared_identity_.try_emplace(identity_behind(model, node->output()), node->output());
  }
  by_shared_identity_.erase("");
}

Value Captures::find(int object) {
  Value& value = by_object_[object];
  if (value) return value;
  const SavedObject& saved = model_.package->objects[object];
  if (saved.kind == SavedObject::Kind::Constant) value = model_.graph.find_value(saved.name);
  if (saved.kind == SavedObject::Kind::Asset) value = read_asset(saved);
  if (saved.kind == SavedObject::Kind::Resource) value = find_resource(saved);
  if (saved.kind == SavedObject::Kind::Variable && !saved.checkpoint_keys.empty())
    value = by_checkpoint_key_[saved.checkpoint_keys.front()];
  return value;
}

// A Session is fed the path only while it loads, and keeps it in a variable.
Value Captures::read_asset(const SavedObject& asset) {
  const Value path = model_.graph.find_value(asset.name);
  if (!path) return {};
  for (const auto [user, slot] : path.uses()) {
    if (user->op() != op::AssignVariableOp || slot != 1) continue;
    return GraphEditor(model_.graph)
        .add(path.node->name() + "/read", op::ReadVariableOp, {user->input(0)}, {{"dtype", DType::String}})
        .output();
  }
  return {};
}

Value Captures::find_resource(const SavedObject& resource) const {
  const int creator = resource.child(kCreateResource);
  if (creator < 0 || model_.package->objects[creator].overloads.empty()) return {};
  const Function* function = model_.find_function(model_.package->objects[creator].overloads.front().function);
  if (!function || function->results.size() != 1) return {};
  const auto found = by_shared_identity_.find(identity_behind(model_, function->results.front()->input(0)));
  return found == by_shared_identity_.end() ? Value() : found->second;
}

}  // namespace tfgraft
