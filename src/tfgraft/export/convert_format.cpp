#include <algorithm>

#include "tfgraft/analysis/checkpoint_reads.h"
#include "tfgraft/export/finish.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/rewrite/graph_editor.h"
#include "tfgraft/support/error.h"

namespace tfgraft {

void convert_to_graph_def(Model& model, const Warn& warn) {
  if (!model.package) return;
  trim_saver(model);
  Graph& graph = model.graph;
  GraphEditor editor(graph);
  for (const Node* node : graph.nodes()) {
    if (node->op() != op::RestoreV2 || !checkpoint_read(node->output())) continue;
    for (const Value output : node->outputs()) {
      const Tensor value = read_from_checkpoint(*model.package, checkpoint_read(output).value());
      if (value.is_opaque())
        throw BadInput("'{}' in the checkpoint cannot be stored in a GraphDef", checkpoint_read(output)->key);
      graph.replace_uses(output, editor.add_constant(node->name() + "/value", value).output());
    }
  }
  if (!model.package->restore_op.empty()) {
    Node& prefix = *graph.find_value(model.package->checkpoint_prefix_tensor).node;
    editor.become_constant(prefix, Tensor::from_strings({}, {""}));
  }
  Signature loading{.name = kLoadingSignature};
  for (const Node* op : model.loading_ops()) {
    if (op->inputs().empty() && op->controls().empty() && op->op() == op::NoOp) continue;
    loading.targets.push_back(op->name());
    warn(fmt::format("the model has state: run '{}' once before anything else", op->name()));
  }
  for (const Asset& asset : model.package->assets) {
    if (!graph.find_value(asset.tensor).node->is_used()) continue;
    loading.inputs.push_back({asset.tensor, {asset.tensor}, DType::String});
    warn(fmt::format("feed '{}' with the path of the asset {}", asset.tensor, asset.file));
  }
  if (!loading.targets.empty() || !loading.inputs.empty()) model.signatures.push_back(loading);
  model.package.reset();
  model.pin_interface();
  prune(model);
}

void convert_to_saved_model(Model& model) {
  if (!model.package) model.package = Package{.tags = {"serve"}};
  for (Signature& signature : model.signatures) {
    if (signature.is_method) continue;
    if (!signature.targets.empty())
      throw BadInput("a signature cannot hold '{}', which gives no tensor; leave it out of --outputs",
                     signature.targets.front());
    // A key becomes a keyword argument in Python.
    for (auto* ports : {&signature.inputs, &signature.outputs}) {
      std::set<std::string> taken;
      for (const Port& port : *ports) taken.insert(port.key);
      for (Port& port : *ports) {
        if (!port.encoding.empty()) continue;
        std::string key = port.key.ends_with(":0") ? port.key.substr(0, port.key.size() - 2) : port.key;
        std::ranges::replace_if(key, [](unsigned char c) { return !std::isalnum(c); }, '_');
        taken.erase(port.key);
        while (!taken.insert(key).second) key += '_';
        port.key = key;
      }
    }
  }
}

}  // namespace tfgraft
