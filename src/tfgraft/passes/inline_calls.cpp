#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "tfgraft/analysis/calls.h"
#include "tfgraft/analysis/effects.h"
#include "tfgraft/ir/traversal.h"
#include "tfgraft/ops/signature.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/rewrite/call_edits.h"
#include "tfgraft/rewrite/graph_editor.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

constexpr int kDeepestCall = 200;
/// A small file can describe an exponentially large program.
constexpr double kMostInlinedNodes = 5e6;

bool has_flow_primitives(const std::vector<Node*>& nodes) {
  return std::ranges::any_of(nodes, [](const Node* node) { return is_flow_primitive(*node); });
}

void rename_colocations(Node& node, const std::string& prefix) {
  if (!node.attrs.find("_class")) return;
  std::vector<std::string> groups = node.list<std::string>("_class");
  for (std::string& group : groups) {
    if (group.starts_with("loc:@")) group.insert(std::string_view("loc:@").size(), prefix);
  }
  node.attrs.set("_class", groups);
}

/// Puts a copy of a function's body in place of one call. A call starts when all its inputs are ready and ends when all
/// its effects are done, and the copy keeps both. With f(a) = { AssignAdd(v, a); return Neg(a) },
///
///   y = Call(x, ^before)    becomes    start = NoOp(^before, ^Identity(x))
///                                      a = Identity(x, ^start)
///                                      done = NoOp(^start, ^AssignAdd(v, a, ^start))
///                                      y = IdentityN(Neg(a), ^done)
///
/// The control edges that prove needless are reduced later.
class CallSplicer {
 public:
  /// `has_dead_values` says whether the call may be in a branch that is not taken, or in a loop.
  CallSplicer(const Model& model, Graph& graph, Node& call, const Function& callee, bool has_dead_values)
      : model_(model),
        graph_(graph),
        editor_(graph),
        call_(call),
        callee_(callee),
        prefix_(call.name() + '/'),
        has_dead_values_(has_dead_values),
        has_own_flow_(has_flow_primitives(callee.body.nodes())),
        start_(editor_.add(prefix_ + "start", op::NoOp, {})),
        copies_(graph.import(callee.body, prefix_)),
        done_(copy_of(callee.effects)) {}

  /// Returns the copies of the body's nodes.
  std::vector<Node*> splice() {
    editor_.copy_controls(call_, start_);
    graph_.rename(done_, prefix_ + "done");
    editor_.become(done_, op::NoOp, {});
    graph_.add_control(start_, done_);
    for (int i = 0; i < call_.num_inputs(); ++i) pass_argument(i);
    Values results = take_results();
    if (model_.gradients.contains(call_.attr<FunctionRef>("f").name)) refuse_gradients(results);

    std::vector<Node*> added = copies_;
    std::erase_if(added, [](const Node* node) { return !node || node->erased(); });
    for (Node* node : added) {
      adopt(*node);
      order_within_call(*node);
    }
    graph_.clear_controls(call_);
    editor_.become_forwarder(call_, results);
    graph_.add_control(done_, call_);
    return added;
  }

 private:
  Node& copy_of(const Node* node) const { return *copies_[node->id()]; }

  /// The argument's type stands in for that of an op we do not know.
  void become_identity_of_input(Node& node, int slot) {
    graph_.mutate(node, Symbol(op::Identity), callee_.arguments[slot]->output_types());
    node.attrs = {{"T", node.output().dtype()}};
    graph_.add_input(node, call_.input(slot));
  }

  void pass_argument(int slot) {
    Node& ready = graph_.add(prefix_ + "ready", Symbol(), {});
    become_identity_of_input(ready, slot);
    graph_.add_control(ready, start_);
    Node& argument = copy_of(callee_.arguments[slot]);
    become_identity_of_input(argument, slot);
    if (has_dead_values_ || has_own_flow_ || !call_.controls().empty()) graph_.add_control(start_, argument);
  }

  Values take_results() {
    Values results;
    for (const Node* result : callee_.results) {
      results.push_back(copy_of(result).input(0));
      graph_.erase(copy_of(result));
    }
    return results;
  }

  /// The function has a gradient of its own, which its nodes do not give.
  void refuse_gradients(Values& results) {
    for (Value& result : results) {
      if (!is_float(result.dtype())) continue;
      const Attrs attrs{{"message", std::string(kLostGradientMessage)}};
      result = copies_.emplace_back(&editor_.add(prefix_ + "gradient", op::PreventGradient, {result}, attrs))->output();
    }
  }

  void adopt(Node& node) {
    node.pinned = false;
    editor_.put(node, {.device = call_.device});
    if (is_enter(node)) node.attrs.set("frame_name", prefix_ + node.text("frame_name"));
    rename_colocations(node, prefix_);
  }

  void order_within_call(Node& node) {
    const bool is_source = node.inputs().empty() && node.controls().empty();
    // Inside a loop of the callee's own, a node already follows an Enter, and may not wait across frames.
    if (has_own_flow_) {
      if (is_source) graph_.add_control(start_, node);
      return;
    }
    const Effects effects = effects_of(model_, node);
    if ((is_source && has_dead_values_) || effects >= Effects::Reads) graph_.add_control(start_, node);
    if (effects == Effects::Writes) graph_.add_control(node, done_);
  }

  const Model& model_;
  Graph& graph_;
  GraphEditor editor_;
  Node& call_;
  const Function& callee_;
  std::string prefix_;
  bool has_dead_values_;
  bool has_own_flow_;
  Node& start_;
  /// The copied nodes, by the id of their originals, and after those the nodes that were added.
  std::vector<Node*> copies_;
  Node& done_;
};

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

  std::string_view refusal(const Node& node, const std::optional<CallSite>& site) {
    if (!site) return "the function is generic, or has an op of unknown signature";
    if (node.flag("_XlaMustCompile")) return "XLA must compile the function";
    if (node.attrs.find(kClusterCallAttr)) return "it is a cluster";
    if (node.fed) return "its outputs are fed";
    return expanded_size(node, 0) ? "" : "the function is recursive";
  }

  void flatten(Graph& graph) {
    std::vector<Node*> pending = graph.nodes();
    bool has_dead_values = has_flow_primitives(pending);
    for (size_t next = 0; next < pending.size(); ++next) {
      Node& node = *pending[next];
      has_dead_values |= is_flow_primitive(node);
      if (!is_plain_call(node)) continue;
      const auto site = any_call_site(model_, node);
      if (const std::string_view reason = refusal(node, site); !reason.empty()) {
        refusals_.push_back({node.name(), std::string(reason)});
        continue;
      }
      const std::vector<Node*> added =
          CallSplicer(model_, graph, node, *site->bodies.front(), has_dead_values).splice();
      has_dead_values |= has_flow_primitives(added);
      pending.insert(pending.end(), added.begin(), added.end());
      ++inlined_;
    }
  }

  void take_ownership(Node& node) {
    rename_bodies(node, [&](const std::string& name) {
      const Function& shared = *model_.find_function(name);
      if (shared.exclusive) return name;
      Function copy = shared.clone();
      copy.exclusive = true;
      return model_.add_function(name + "_tfgraft", std::move(copy));
    });
  }

  Model& model_;
  Refusals& refusals_;
  absl::flat_hash_map<const Function*, std::optional<double>> sizes_;

  int inlined_ = 0;
};

}  // namespace

int inline_calls(Model& model, Refusals& refusals) {
  return model.functions.empty() ? 0 : Inliner(model, refusals).run();
}

}  // namespace tfgraft
