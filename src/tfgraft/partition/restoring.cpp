#include "tfgraft/partition/restoring.h"

#include <algorithm>

#include "tfgraft/analysis/shared_names.h"
#include "tfgraft/passes/structure.h"

namespace tfgraft {

Node& add_restore(GraphEditor& editor, const std::string& name, Value prefix, const std::vector<CheckpointRead>& reads,
                  const std::vector<DType>& dtypes) {
  Values inputs{prefix};
  for (const auto field : {&CheckpointRead::key, &CheckpointRead::slice}) {
    std::vector<std::string> texts;
    for (const CheckpointRead& read : reads) texts.push_back(read.*field);
    inputs.push_back(editor.add_constant(name + "/names", Tensor::from_strings({std::ssize(texts)}, texts)).output());
  }
  return editor.add(name, op::RestoreV2, inputs, {{"dtypes", dtypes}});
}

void drop_unused_variables(Model& model) {
  if (!model.package || model.package->restore_op.empty()) return;
  std::map<std::string, int> handles = count_handles_by_shared_name(model);
  const std::vector<bool> restoring = restore_only_nodes(model);
  const auto only_fills = [&](Use use) { return use.user->op() == op::AssignVariableOp && restoring[use.user->id()]; };
  GraphEditor editor(model.graph);
  for (const Node* node : model.graph.nodes()) {
    if (node->op() != op::VarHandleOp || node->pinned || handles[node->text("shared_name")] > 1) continue;
    const std::vector<Use> uses(node->output().uses().begin(), node->output().uses().end());
    if (!std::ranges::all_of(uses, only_fills)) continue;
    for (const Use use : uses) editor.become(*use.user, op::NoOp, {});
  }
  trim_saver(model);
}

void restore_on_each_task(Model& model) {
  if (!model.package || model.package->restore_op.empty()) return;
  Graph& graph = model.graph;
  GraphEditor editor(graph);
  std::map<std::string, std::vector<Use>> by_device;
  for (Node* node : graph.nodes()) {
    if (node->op() == op::Identity) continue;
    for (int slot = 0; slot < node->num_inputs(); ++slot) {
      if (checkpoint_read(node->input(slot))) by_device[node->device.str()].push_back({node, slot});
    }
  }
  for (const auto& [device, uses] : by_device) {
    std::vector<CheckpointRead> reads;
    std::vector<DType> dtypes;
    for (const auto [user, slot] : uses) {
      reads.push_back(checkpoint_read(user->input(slot)).value());
      dtypes.push_back(user->input(slot).dtype());
    }
    Node& restore = add_restore(editor, "tfgraft_saver/task/RestoreV2",
                                graph.find_value(model.package->checkpoint_prefix_tensor), reads, dtypes);
    for (Node* node : {&restore, restore.input(1).node, restore.input(2).node}) node->device = Symbol(device);
    for (int i = 0; const auto [user, slot] : uses) graph.set_input(*user, slot, restore.output(i++));
  }
}

}  // namespace tfgraft
