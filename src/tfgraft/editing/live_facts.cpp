#include "tfgraft/editing/live_facts.h"

namespace tfgraft {

const Facts& LiveFacts::up_to(const Node& node) {
  if (caller_.facts) {
    caller_.facts->up_to(*caller_.node);
    const uint64_t time = caller_.facts->inferred_at_[*caller_.node];
    if (std::exchange(caller_inferred_at_, time) != time) facts_.reset();
  }
  if (!facts_ || (has_loops_ && inferred_at_[node] == 0)) start_over();
  infer_ancestors(node);
  return *facts_;
}

void LiveFacts::start_over() {
  facts_.emplace(model_, graph_,
                 caller_.facts ? caller_.facts->facts_->arguments_of(*caller_.function) : Facts::Assumptions());
  inferred_at_ = {};
  if (!has_loops_) return;
  facts_->infer_all();
  for (const Node* node : graph_.nodes()) inferred_at_[*node] = ++clock_;
}

void LiveFacts::infer_ancestors(const Node& node) {
  struct Visit {
    const Node* node;
    bool has_inputs_ready;
  };
  std::vector<Visit> pending{{&node, false}};
  while (!pending.empty()) {
    const Visit visit = pending.back();
    pending.pop_back();
    if (inferred_at_[*visit.node] != 0) continue;
    if (visit.has_inputs_ready) {
      facts_->infer(*visit.node);
      inferred_at_[*visit.node] = ++clock_;
      continue;
    }
    pending.push_back({visit.node, true});
    for (const Value input : visit.node->inputs()) {
      if (!is_back_edge(*input.node, *visit.node)) pending.push_back({input.node, false});
    }
  }
}

void LiveFacts::forget(const Node& node) {
  if (caller_.facts) caller_.facts->forget(*caller_.node);
  // What follows from a forgotten node is forgotten already.
  std::vector<const Node*> pending{&node};
  while (!pending.empty()) {
    const Node& each = *pending.back();
    pending.pop_back();
    if (std::exchange(inferred_at_[each], 0) == 0) continue;
    for (const Value output : each.outputs()) {
      for (const Use use : output.uses()) pending.push_back(use.user);
    }
  }
}

}  // namespace tfgraft
