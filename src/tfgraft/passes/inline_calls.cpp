#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "tfgraft/analysis/calls.h"
#include "tfgraft/analysis/effects.h"
#include "tfgraft/ir/error.h"
#include "tfgraft/ir/traversal.h"
#include "tfgraft/ops/signature.h"
#include "tfgraft/passes/structure.h"

namespace tfgraft {
namespace {

constexpr int kDeepestCall = 200;
/// A small file can describe an exponentially large program.
constexpr double kMostInlinedNodes = 5e6;

class Inliner {
 public:
  Inliner(Model& model, Refusals& refusals) : model_(model), refusals_(refusals) {}

  int run() {
    double total = 0;
    for (const Node* node : model_.graph.nodes()) total += expanded_size(*node, 0).value_or(0);
    if (total > kMostInlinedNodes)
      throw BadInput("inlining the model's calls would add more than {} nodes, which is the limit", kMostInlinedNodes);
    for (std::vector<Graph*> pending{&model_.graph}; !pending.empty();) {
      Graph& graph = *pending.back();
      pending.pop_back();
      flatten(graph);
      for (Node* node : graph.nodes()) {
        if (!expanded_size(*node, 0) || !any_call_site(model_, *node)) continue;
        take_ownership(*node);
        const CallSite site = call_site(model_, *node).value();
        for (Function* body : site.bodies) pending.push_back(&body->body);
      }
    }
    return inlined_;
  }

 private:
  /// The nodes that the call stands for; nothing if it leads to recursion.
  std::optional<double> expanded_size(const Node& node, int depth) {
    const auto site = any_call_site(model_, node);
    double total = 0;
    if (!site) return total;
    if (depth > kDeepestCall)
      throw BadInput("functions nest more than {} deep at node '{}', which is the limit", kDeepestCall, node.name());
    for (const Function* function : site->bodies) {
      // An entry stays empty while its function is being measured, which is how recursion shows.
      if (sizes_.try_emplace(function).second) {
        std::optional<double> size = function->body.size();
        for (const Node* inner : function->body.nodes()) {
          const auto inner_size = expanded_size(*inner, depth + 1);
          if (size) *size += past_ordinary_outputs(inner->num_outputs());
          size = size && inner_size ? std::optional(*size + *inner_size) : std::nullopt;
        }
        sizes_[function] = size;
      }
      if (!sizes_[function]) return std::nullopt;
      total += *sizes_[function];
    }
    return total;
  }

  std::string_view obstacle(const Node& node, const std::optional<CallSite>& site) {
    if (!site) return "the function is generic, or has an op of unknown signature";
    if (node.flag("_XlaMustCompile")) return "XLA must compile the function";
    if (node.fed) return "its outputs are fed";
    return expanded_size(node, 0) ? "" : "the function is recursive";
  }

  void flatten(Graph& graph) {
    std::vector<Node*> pending = graph.nodes();
    bool has_dead_values = std::ranges::any_of(pending, [](const Node* node) { return is_flow_primitive(*node); });
    for (size_t next = 0; next < pending.size(); ++next) {
      Node& node = *pending[next];
      has_dead_values |= is_flow_primitive(node);
      if (!node.op().is_any({"PartitionedCall", "StatefulPartitionedCall"})) continue;
      const auto site = any_call_site(model_, node);
      if (const std::string_view reason = obstacle(node, site); !reason.empty()) {
        refusals_.push_back({node.name(), std::string(reason)});
        continue;
      }
      const std::vector<Node*> added = splice(graph, node, *site->bodies.front(), has_dead_values);
      has_dead_values |= std::ranges::any_of(added, [](const Node* each) { return is_flow_primitive(*each); });
      pending.insert(pending.end(), added.begin(), added.end());
      ++inlined_;
    }
  }

  /// A call starts when all its inputs are ready and ends when all its effects are done. `start` and the call node,
  /// which becomes an identity, keep both. The control edges that prove needless are reduced later.
  std::vector<Node*> splice(Graph& graph, Node& call, const Function& callee, bool has_dead_values) {
    const std::string prefix = call.name() + '/';
    Node& start = add_op(graph, prefix + "start", "NoOp", {});
    for (Node* control : call.controls()) graph.add_control(*control, start);
    const bool guarded = has_dead_values || !call.controls().empty();
    const std::vector<Node*> copies = graph.import(callee.body, prefix);
    const auto copy_of = [&](const Node* node) -> Node& { return *copies[node->id()]; };
    Node& done = copy_of(callee.effects);
    graph.rename(done, prefix + "done");
    become(graph, done, "NoOp", {});
    graph.add_control(start, done);

    for (int i = 0; i < call.num_inputs(); ++i) {
      // The signature's type stands in for that of an op we do not know.
      const auto receive = [&](Node& node) {
        graph.mutate(node, Symbol("Identity"), callee.arguments[i]->output_types());
        node.attrs = {{"T", node.output().dtype()}};
        graph.add_input(node, call.input(i));
      };
      Node& ready = graph.add(prefix + "ready", Symbol(), {});
      receive(ready);
      graph.add_control(ready, start);
      receive(copy_of(callee.arguments[i]));
      if (guarded) graph.add_control(start, copy_of(callee.arguments[i]));
    }
    Values results;
    for (const Node* result : callee.results) {
      results.push_back(copy_of(result).input(0));
      graph.erase(copy_of(result));
    }
    std::vector<Node*> added;
    for (Node* node : copies) {
      if (!node || node->erased()) continue;
      node->pinned = false;
      if (node->device.empty()) node->device = call.device;
      if (is_enter(*node)) node->attrs.set("frame_name", prefix + node->text("frame_name"));
      rename_colocations(*node, prefix);
      const Effects effects = effects_of(model_, *node);
      const bool source = node->inputs().empty() && node->controls().empty();
      // Inside a loop of the callee's own, the node already follows an Enter, and may not wait across frames.
      if (((source && has_dead_values) || effects >= Effects::Reads) && !has_own_flow(callee))
        graph.add_control(start, *node);
      if (source && has_own_flow(callee)) graph.add_control(start, *node);
      if (effects == Effects::Writes && !has_own_flow(callee)) graph.add_control(*node, done);
      added.push_back(node);
    }
    for (int i = 0; has_own_flow(callee) && i < call.num_inputs(); ++i)
      graph.add_control(start, copy_of(callee.arguments[i]));
    graph.clear_controls(call);
    become(graph, call, results.empty() ? "NoOp" : "IdentityN", results);
    graph.add_control(done, call);
    return added;
  }

  bool has_own_flow(const Function& function) {
    const auto [entry, added] = has_own_flow_.try_emplace(&function);
    if (added)
      entry->second =
          std::ranges::any_of(function.body.nodes(), [](const Node* node) { return is_flow_primitive(*node); });
    return entry->second;
  }

  static void rename_colocations(Node& node, const std::string& prefix) {
    if (!node.attrs.find("_class")) return;
    std::vector<std::string> groups = node.list<std::string>("_class");
    for (std::string& group : groups) {
      if (group.starts_with("loc:@")) group.insert(std::string_view("loc:@").size(), prefix);
    }
    node.attrs.set("_class", groups);
  }

  void take_ownership(Node& node) {
    for (const std::string_view name : body_attrs(node)) {
      const Attr& attr = *node.attrs.find(name);
      Attr::List owned;
      for (const Attr& item : attr.items()) {
        FunctionRef named = *item.get_if<FunctionRef>();
        const Function& shared = *model_.find_function(named.name);
        if (!shared.exclusive) {
          Function copy = shared.clone();
          copy.exclusive = true;
          named.name = model_.add_function(named.name + "_tfgraft", std::move(copy));
        }
        owned.emplace_back(named);
      }
      node.attrs.set(name, attr.get_if<Attr::List>() ? Attr(owned) : owned.front());
    }
  }

  Model& model_;
  Refusals& refusals_;
  absl::flat_hash_map<const Function*, std::optional<double>> sizes_;
  absl::flat_hash_map<const Function*, bool> has_own_flow_;
  int inlined_ = 0;
};

}  // namespace

int inline_calls(Model& model, Refusals& refusals) {
  return model.functions.empty() ? 0 : Inliner(model, refusals).run();
}

}  // namespace tfgraft
