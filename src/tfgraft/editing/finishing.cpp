#include "tfgraft/editing/finishing.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "tfgraft/editing/callables.h"
#include "tfgraft/editing/signature_editor.h"
#include "tfgraft/formats/signature_function.h"
#include "tfgraft/ops/verifier.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

using NodeSet = absl::flat_hash_set<const Node*>;

std::vector<std::string> output_tensors(const Model& model) {
  std::vector<std::string> tensors;
  for (const Signature& signature : model.signatures) {
    for (const Port& port : signature.outputs) tensors.insert(tensors.end(), port.tensors.begin(), port.tensors.end());
  }
  return tensors;
}

/// One IdentityN carries all the outputs of a signature, so it would go on computing one that was removed. That place
/// gets a constant, which leaves the others their numbers.
void blank_removed_outputs(Model& model, const Baseline& before) {
  absl::flat_hash_set<Value> fetched;
  for (const std::string& tensor : output_tensors(model)) fetched.insert(model.graph.find_value(tensor));
  const auto is_spare = [&](Value value) {
    const bool has_constant_form = byte_width(value.dtype()) > 0 || value.dtype() == DType::String;
    return value.produced_by(op::IdentityN) && has_constant_form && value.uses().empty() && !fetched.contains(value);
  };
  GraphEditor editor(model.graph);
  for (const std::string& tensor : before.outputs) {
    Value value = model.graph.find_value(tensor);
    while (value && is_spare(value)) {
      const Value input = value.node->input(value.index);
      const DType dtype = value.dtype();
      const Tensor blank = dtype == DType::String ? Tensor::from_strings({}, {""}) : Tensor::from_bytes(dtype, {}, "");
      model.graph.set_input(*value.node, value.index, editor.beside(*value.node).constant(blank));
      value = input;
    }
  }
}

/// The nodes that are marked as edited, and all that read from them. Takes the marks off.
NodeSet take_reached_nodes(const std::vector<Region>& regions) {
  NodeSet reached;
  for (const Region& region : regions) {
    std::vector<const Node*> pending;
    for (Node* node : region.graph->nodes()) {
      if (node->attrs.find(kEditedAttr) || reached.contains(region.caller)) pending.push_back(node);
      node->attrs.erase(kEditedAttr);
    }
    while (!pending.empty()) {
      const Node* node = pending.back();
      pending.pop_back();
      if (!reached.insert(node).second) continue;
      for (const Value output : node->outputs()) {
        for (const Use use : output.uses()) pending.push_back(use.user);
      }
    }
  }
  return reached;
}

/// TensorFlow trusts the shapes that a loop or a branch declares.
void declare_call_shapes(Node& call, const Facts& facts) {
  std::vector<Shape> shapes = call.list<Shape>("output_shapes");
  shapes.resize(call.num_outputs());
  for (const Value output : call.outputs()) {
    const bool is_handle = output.dtype() == DType::Resource || output.dtype() == DType::Variant;
    if (!is_handle) shapes[output.index] = facts[output].shape();
  }
  call.attrs.set("output_shapes", shapes);
}

/// Returns whether any changed.
bool declare_output_shapes(Signature& signature, const Graph& graph, const Facts& facts, const NodeSet& reached) {
  bool changed = false;
  for (Port& port : signature.outputs) {
    const Value value = port.tensors.size() == 1 ? graph.find_value(port.tensors.front()) : Value();
    if (!value || !reached.contains(value.node) || facts[value].shape() == port.shape) continue;
    port.shape = facts[value].shape();
    if (!port.encoding.empty()) port = encoded_port(port.key, value.name(), port.dtype, port.shape);
    changed = true;
  }
  return changed;
}

void declare_result_shapes(Model& model, const Facts& facts, const NodeSet& reached) {
  for (SavedObject& object : model.package->objects) {
    for (Overload& overload : object.overloads) {
      for (Parameter& result : overload.results) {
        const Value value = model.graph.find_value(result.tensor);
        if (value && reached.contains(value.node)) result.shape = facts[value].shape();
      }
    }
  }
}

void declare_shapes(Model& model, const ModelFacts& facts, const Warn& warn) {
  const NodeSet reached = take_reached_nodes(facts.regions());
  for (const Region& region : facts.regions()) {
    for (Node* node : region.graph->nodes()) {
      if (reached.contains(node) && !is_plain_call(*node) && call_site(model, *node))
        declare_call_shapes(*node, facts.of(*region.graph));
    }
  }
  const Facts& main = facts.of(model.graph);
  std::vector<std::string> changed;
  for (Signature& signature : model.signatures) {
    if (declare_output_shapes(signature, model.graph, main, reached) && !signature.is_method)
      changed.push_back(signature.name);
  }
  if (model.package) declare_result_shapes(model, main, reached);
  for (const std::string& name : changed) rebind_signature(model, signature_named(model, name), warn);
}

}  // namespace

Baseline baseline_of(const Model& model) { return {find_faults(model, ModelFacts(model)), output_tensors(model)}; }

void finish_edits(Model& model, const Baseline& before, const Warn& warn) {
  blank_removed_outputs(model, before);
  prune(model);
  verify(model);
  const ModelFacts facts(model);
  for (const auto& [key, message] : find_faults(model, facts)) {
    if (!before.faults.contains(key)) throw BadInput("{}", message);
  }
  declare_shapes(model, facts, warn);
}

}  // namespace tfgraft
