#include "tfgraft/analysis/upstream.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

namespace tfgraft {

std::vector<NestedValue> values_upstream(const Model& model, NestedValue start,
                                         const std::function<bool(const Node& node, Value input)>& follows) {
  // For each body, the node that runs it and the function that holds that node.
  absl::flat_hash_map<const Function*, std::pair<const Node*, Function*>> callers;
  for (const Region& region : regions_of(model)) {
    for (const Node* node : region.graph->nodes()) {
      const std::optional<CallSite> site = call_site(model, *node);
      for (const Function* body : site ? site->bodies : std::vector<Function*>())
        callers[body] = {node, region.function};
    }
  }
  std::vector<NestedValue> found{start};
  absl::flat_hash_set<Value> seen{start.value};
  const auto add = [&](Value value, Function* function) {
    if (seen.insert(value).second) found.push_back({value, function});
  };
  for (size_t next = 0; next < found.size(); ++next) {
    const NestedValue current = found[next];
    const Node& node = *current.value.node;
    const int index = current.value.index;
    if (node.fed) continue;
    if (const std::optional<CallSite> site = call_site(model, node)) {
      for (Function* body : site->producers()) add(body->results.at(index)->input(0), body);
      if (site->kind == CallSite::Kind::Loop) add(node.input(index), current.function);
    } else if (current.function && node.op() == op::Arg) {
      const auto [caller, outer] = callers.at(current.function);
      const std::vector<Node*>& arguments = current.function->arguments;
      const auto position = static_cast<int>(std::ranges::find(arguments, &node) - arguments.begin());
      const CallSite own = call_site(model, *caller).value();
      // A loop's argument is what its output is: the first value, or what the body gave last.
      add(own.kind == CallSite::Kind::Loop ? caller->output(position) : caller->input(own.first_argument() + position),
          outer);
    } else if (node.op() == op::IdentityN) {
      add(node.input(index), current.function);
    } else {
      for (const Value input : node.inputs()) {
        if (follows(node, input)) add(input, current.function);
      }
    }
  }
  return found;
}

}  // namespace tfgraft
