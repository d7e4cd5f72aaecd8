#include "tfgraft/analysis/loops.h"

#include <algorithm>

#include "tfgraft/analysis/effects.h"
#include "tfgraft/analysis/frames.h"

namespace tfgraft {
namespace {

Loop functional_loop(Node& node, const CallSite& site, const ModelFacts& facts) {
  const Function& body = *site.bodies[0];
  const Function& test = *site.bodies[1];
  Loop loop{.condition = test.results[0]->input(0),
            .entries = {&node},
            .body_facts = &facts.of(body.body),
            .condition_facts = &facts.of(test.body)};
  for (int i = 0; i < node.num_inputs(); ++i) {
    const Loop::Variable variable{node.input(i), test.arguments[i]->output(), body.arguments[i]->output(),
                                  behind_identities(body.results[i]->input(0)), node.output(i)};
    loop.variables.push_back(variable);
    if (variable.next != variable.current) continue;
    for (const Value inner : {variable.tested, variable.current}) loop.invariants[inner] = variable.initial;
  }
  return loop;
}

/// False unless the Merge is wired as tf.while_loop does it.
bool add_variable(Loop& loop, const Node& merge) {
  const auto is_entry = [](Value input) { return input.produced_by(op::Enter) != nullptr; };
  const auto is_gate = [](Use use) { return use.user->op() == op::Switch && use.slot == 0; };
  const auto gates = merge.output().uses();
  if (merge.num_inputs() != 2 || std::ranges::count_if(merge.inputs(), is_entry) != 1 ||
      std::ranges::count_if(gates, is_gate) != 1)
    return false;
  const Node& gate = *std::ranges::find_if(gates, is_gate)->user;
  const int entry = is_entry(merge.input(0)) ? 0 : 1;
  const auto exits = gate.output(0).uses();
  if (!gate.input(1).produced_by(op::LoopCond) || exits.size() > 1 || (!exits.empty() && !is_exit(*exits[0].user)))
    return false;
  loop.variables.push_back({merge.input(entry).node->input(0), merge.output(), gate.output(1),
                            behind_identities(merge.input(1 - entry).node->input(0)),
                            exits.empty() ? Value() : exits[0].user->output()});
  return true;
}

void add_frame_loops(const Model& model, const Graph& graph, const Facts& facts, std::vector<Loop>& found) {
  const std::vector<Node*> order = topological_order(graph);
  const Frames frames(graph, order);
  std::vector<Loop> loops(frames.count(), {.body_facts = &facts, .condition_facts = &facts});
  std::vector<bool> simple(frames.count(), true);
  for (Node* node : order) {
    const int frame = frames.of(*node);
    if (frame == 0) continue;
    Loop& loop = loops[frame];
    simple[frames[frame].parent] = false;
    if (is_enter(*node)) loop.entries.push_back(node);
    if (is_enter(*node) && node->flag("is_constant")) loop.invariants[node->output()] = node->input(0);
    if (node->op() == op::LoopCond) loop.condition = node->input(0);
    const bool harmless =
        effects_of(model, *node) == Effects::Pure || node->op().is_any({op::TensorArrayReadV3, op::TensorArrayWriteV3});
    if (!harmless || node->pinned || (is_loop_merge(*node) && !add_variable(loop, *node))) simple[frame] = false;
  }
  for (int frame = 1; frame < frames.count(); ++frame) {
    if (simple[frame] && loops[frame].condition) found.push_back(std::move(loops[frame]));
  }
}

}  // namespace

Value behind_identities(Value value) {
  while (const Node* identity = value.produced_by(op::Identity)) value = identity->input(0);
  return value;
}

bool is_invariant(const Function& body, size_t position) {
  return behind_identities(body.results[position]->input(0)) == body.arguments[position]->output();
}

Value Loop::outside(Value inner) const {
  const auto found = invariants.find(behind_identities(inner));
  return found == invariants.end() ? Value() : found->second;
}

std::vector<Loop> simple_loops(const Model& model, const Graph& graph, const ModelFacts& facts) {
  std::vector<Loop> loops;
  for (Node* node : graph.nodes()) {
    const auto site = call_site(model, *node);
    if (site && site->kind == CallSite::Kind::Loop && !node->pinned && effects_of(model, *node) == Effects::Pure)
      loops.push_back(functional_loop(*node, *site, facts));
  }
  add_frame_loops(model, graph, facts.of(graph), loops);
  return loops;
}

}  // namespace tfgraft
