#include <algorithm>

#include "tfgraft/analysis/effects.h"
#include "tfgraft/ir/traversal.h"
#include "tfgraft/ops/signature.h"
#include "tfgraft/passes/call_edits.h"
#include "tfgraft/passes/rewriter.h"
#include "tfgraft/passes/structure.h"

namespace tfgraft {
namespace {

bool is_unchanging(const CallSite& site, int index) {
  const Function& body = *site.bodies.front();
  return site.kind != CallSite::Kind::Loop || body.results[index]->input(0) == body.arguments[index]->output();
}

int sink_constants(const Node& node, const CallSite& site) {
  int sunk = 0;
  for (int index = 0; index + site.first_argument() < node.num_inputs(); ++index) {
    const Tensor value = literal_value(node.input(index + site.first_argument()));
    if (!value || value.stored_size() >= kWeightBytes || !is_unchanging(site, index)) continue;
    for (Function* function : site.bodies) {
      const Value argument = function->arguments[index]->output();
      const Node* handed_on =
          site.kind == CallSite::Kind::Loop && function == site.bodies.front() ? function->results[index] : nullptr;
      std::vector<Use> uses(argument.uses().begin(), argument.uses().end());
      std::erase_if(uses, [&](Use use) { return use.user == handed_on; });
      if (uses.empty()) continue;
      const Value constant = add_constant(function->body, argument.node->name() + "/value", value).output();
      for (const Use use : uses) function->body.set_input(*use.user, use.slot, constant);
      ++sunk;
    }
  }
  return sunk;
}

struct Usage {
  std::vector<bool> arguments;
  std::vector<bool> results;
};

/// In a loop, a result is used if the argument it becomes is.
Usage usage_of(const Model& model, const Node& node, const CallSite& site) {
  Usage usage{std::vector<bool>(site.bodies.front()->arguments.size())};
  for (const Value output : node.outputs()) usage.results.push_back(node.pinned || !output.uses().empty());
  const bool loop = site.kind == CallSite::Kind::Loop;
  for (bool grew = true; grew;) {
    for (const Function* function : site.bodies) {
      std::vector<Node*> roots = function->body.nodes();
      std::erase_if(roots, [&](const Node* each) {
        return each != function->effects && effects_of(model, *each) != Effects::Writes;
      });
      for (size_t i = 0; i < function->results.size(); ++i) {
        if ((loop && function == site.bodies.back()) || usage.results[i]) roots.push_back(function->results[i]);
      }
      const std::vector<bool> needed = ancestors(function->body, roots);
      for (size_t i = 0; i < usage.arguments.size(); ++i)
        usage.arguments[i] = usage.arguments[i] || needed[function->arguments[i]->id()];
    }
    grew = false;
    for (size_t i = 0; loop && i < usage.arguments.size(); ++i) {
      grew |= usage.arguments[i] && !usage.results[i];
      usage.arguments[i] = usage.results[i] = usage.arguments[i] || usage.results[i];
    }
  }
  return usage;
}

/// Whether waiting for the value orders nothing.
bool is_always_ready(Value value) {
  while (value.produced_by("Identity") && value.node->controls().empty()) value = value.node->input(0);
  return value.node->op().is_any({"Const", "_Arg"}) && value.node->controls().empty();
}

/// Unpins the nodes that go, and leaves them to be pruned.
void keep_only(std::vector<Node*>& nodes, const std::vector<bool>& kept) {
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i]->pinned = kept[i];
  std::erase_if(nodes, [](const Node* node) { return !node->pinned; });
}

int drop_unused(const Model& model, Graph& graph, Node& node, const CallSite& site) {
  const Usage usage = usage_of(model, node, site);
  const auto unused = std::ranges::count(usage.arguments, false) + std::ranges::count(usage.results, false);
  if (unused == 0 || (site.kind == CallSite::Kind::Loop && std::ranges::count(usage.arguments, true) == 0)) return 0;
  for (Function* function : site.producers()) keep_only(function->results, usage.results);
  for (Function* function : site.bodies) keep_only(function->arguments, usage.arguments);
  Values operands;
  for (int slot = 0; slot < node.num_inputs(); ++slot) {
    if (slot < site.first_argument() || usage.arguments[slot - site.first_argument()]) {
      operands.push_back(node.input(slot));
    } else if (node.input(slot).dtype() == DType::Unknown) {
      graph.add_control(*node.input(slot).node, node);
    } else if (!is_always_ready(node.input(slot))) {
      graph.add_control(add_op(graph, node.name() + "/unused", "Identity", {node.input(slot)}), node);
    }
  }
  for (int index = 0, kept = 0; index < node.num_outputs(); ++index) {
    if (usage.results[index]) graph.replace_uses(node.output(index), node.output(kept++));
  }
  reconnect_call(graph, node, site, operands, usage.results);
  return static_cast<int>(unused);
}

}  // namespace

void reconnect_call(Graph& graph, Node& node, const CallSite& site, const Values& operands,
                    const std::vector<bool>& kept) {
  std::vector<DType> arguments;
  std::vector<DType> results;
  for (const Node* argument : site.bodies.front()->arguments) arguments.push_back(argument->output().dtype());
  for (const Node* result : site.bodies.front()->results) results.push_back(result->attr<DType>("T"));
  node.attrs.set(site.kind == CallSite::Kind::Loop ? "T" : "Tin", arguments);
  if (site.kind != CallSite::Kind::Loop) node.attrs.set("Tout", results);
  // Without these, TensorFlow would take a loop's outputs to have the shapes of its inputs.
  if (node.attrs.find("output_shapes") && !node.list<Shape>("output_shapes").empty()) {
    std::vector<Shape> shapes;
    for (size_t i = 0; const Shape& shape : node.list<Shape>("output_shapes")) {
      if (i >= kept.size() || kept[i]) shapes.push_back(shape);
      ++i;
    }
    shapes.resize(results.size());
    node.attrs.set("output_shapes", shapes);
  }
  for (const char* stale : {"_read_only_resource_inputs", "_num_original_outputs"}) node.attrs.erase(stale);
  node.foreign_fields.clear();
  graph.set_inputs(node, operands);
  complete_from_signature(graph, node);
}

int trim_calls(Model& model, Refusals& refusals) {
  if (model.functions.empty()) return 0;
  int changes = 0;
  for (const Region& region : regions_of(model)) {
    for (Node* node : region.graph->nodes()) {
      const auto site = call_site(model, *node);
      if (site && !node->fed) {
        changes += sink_constants(*node, *site);
        changes += drop_unused(model, *region.graph, *node, *site);
      }
    }
  }
  // A body is not whole until the arguments that went are gone from it.
  if (changes > 0) prune(model, refusals);
  return changes;
}

}  // namespace tfgraft
