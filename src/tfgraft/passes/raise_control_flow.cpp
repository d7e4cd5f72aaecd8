// Turns the outermost TensorFlow 1 loops and conditionals of each graph into While and If nodes. What is nested in them
// moves into their functions, and is outermost there.
//
//   i = Merge(Enter(0), NextIteration(Add(s:1, 1)))             function test(i, n) { return Less(i, n) }
//   s = Switch(i, LoopCond(Less(i, Enter(n))))        becomes   function body(i, n) { return Add(i, 1), n }
//   y = Exit(s:0)                                               y = Identity(While(0, n))
//
//   s = Switch(x, p)
//   y = Merge(Neg(s:0), Abs(s:1))                     becomes   y = Identity(If(p, x)), with the branches Abs and Neg

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <functional>
#include <map>

#include "tfgraft/analysis/deadness.h"
#include "tfgraft/analysis/demand.h"
#include "tfgraft/analysis/effects.h"
#include "tfgraft/analysis/loops.h"
#include "tfgraft/ops/signature.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/rewrite/graph_editor.h"

namespace tfgraft {
namespace {

/// Thrown, before the graph is edited, for a loop or conditional that must stay as it is.
struct NotRaised {
  std::string_view reason;
};

void insist(bool condition, std::string_view reason) {
  if (!condition) throw NotRaised{reason};
}

constexpr std::string_view kUnusualWiring = "it is not wired as tf.while_loop or tf.cond does it";
constexpr std::string_view kMayBeDead = "one of its values may be dead";

/// Copies into a function the nodes that some results need, as far back as the values that stand for its arguments.
class Outliner {
 public:
  /// `is_inside` tells the nodes that may be copied.
  Outliner(const Model& model, std::function<bool(const Node&)> is_inside)
      : model_(model), is_inside_(std::move(is_inside)) {
    function_.exclusive = true;
  }

  /// Finds the nodes that the results need.
  void collect(const Values& results) {
    results_ = results;
    std::vector<const Node*> pending;
    const auto reach = [&](const Node& node) {
      if (copies_.try_emplace(&node).second) pending.push_back(&node);
    };
    const auto read = [&](Value value) { is_inside_(*value.node) ? reach(*value.node) : inputs_.push_back(value); };
    std::ranges::for_each(results, read);
    while (!pending.empty()) {
      const Node& node = *nodes_.emplace_back(pending.back());
      pending.pop_back();
      require_movable(node);
      std::ranges::for_each(node.inputs(), read);
      for (Node* control : node.controls()) is_inside_(*control) ? reach(*control) : controls_.push_back(control);
    }
    std::ranges::sort(nodes_, {}, &Node::id);
  }

  const std::vector<const Node*>& nodes() const { return nodes_; }
  bool holds(const Node& node) const { return copies_.contains(&node); }
  /// What the nodes read and wait for outside, perhaps more than once.
  const Values& inputs() const { return inputs_; }
  const std::vector<Node*>& controls() const { return controls_; }

  /// `argument_of` says which operand stands for each of `inputs`.
  Function build(const Values& operands, const absl::flat_hash_map<Value, size_t>& argument_of) {
    Graph& body = function_.body;
    for (const Node* node : nodes_) {
      copies_[node] = &body.add_like(*node, node->name());
      copies_[node]->attrs.erase("_class");
      function_.stateful |= effects_of(model_, *node) != Effects::Pure;
    }
    for (size_t i = 0; i < operands.size(); ++i)
      function_.add_argument(fmt::format("argument_{}", i), operands[i].dtype());
    const auto copy_of = [&](Value value) {
      if (holds(*value.node)) return copies_[value.node]->output(value.index);
      insist(argument_of.contains(value), kUnusualWiring);
      return function_.arguments[argument_of.at(value)]->output();
    };
    for (const Node* node : nodes_) {
      for (const Value input : node->inputs()) body.add_input(*copies_[node], copy_of(input));
      for (const Node* control : node->controls()) {
        if (holds(*control)) body.add_control(*copies_[control], *copies_[node]);
      }
    }
    for (size_t i = 0; i < results_.size(); ++i)
      function_.add_result(fmt::format("result_{}", i), copy_of(results_[i]));
    return std::move(function_);
  }

 private:
  void require_movable(const Node& node) const {
    insist(!node.pinned && !node.fed, "a node inside it is fed or fetched");
    const auto is_reference = [](Value value) { return is_ref(value.dtype()); };
    insist(std::ranges::none_of(node.inputs(), is_reference) && std::ranges::none_of(node.outputs(), is_reference),
           "it uses a reference variable");
    insist(!node.op().str().starts_with("TensorArray"), "it uses a TensorArray that cannot become a list");
    insist(find_signature(node.op()) && node.op() != op::ControlTrigger,
           "it holds an op that cannot move into a function");
    insist(only_asserts(node), "it changes state");
  }

  bool only_asserts(const Node& node) const {
    if (effects_of(model_, node) != Effects::Writes || node.op() == op::Assert) return true;
    const auto is_harmless = [&](NestedNode inner) { return only_asserts(*inner.node); };
    return call_site(model_, node) && std::ranges::all_of(nodes_inside(model_, node), is_harmless);
  }

  const Model& model_;
  std::function<bool(const Node&)> is_inside_;
  Function function_;
  Values results_;
  std::vector<const Node*> nodes_;
  absl::flat_hash_map<const Node*, Node*> copies_;
  Values inputs_;
  std::vector<Node*> controls_;
};

/// A function may not give a dead value, as an inner Switch without its Merge would make it do.
void require_live_results(const Function& function) {
  const std::vector<Node*> order = topological_order(function.body);
  const NodeMap<int> liveness = liveness_classes(function.body, order, Frames(function.body, order));
  for (const Node* result : function.results) insist(liveness[*result] == 0, kMayBeDead);
}

/// Switch takes only a scalar, where If and While would take any tensor.
Value as_scalar(GraphEditor editor, Value predicate, bool is_known_scalar) {
  if (is_known_scalar) return predicate;
  return editor.add(predicate.node->name() + "/scalar", op::EnsureShape, {predicate}, {{"shape", Shape{Ints()}}})
      .output();
}

/// The branch of an outermost conditional that a node runs in.
struct Side {
  /// Null outside all conditionals.
  Value predicate;
  int port = 0;

  bool operator==(const Side&) const = default;
};

/// The nodes by which values leave one loop or conditional: its Exits, or its Merges.
using Outlets = std::vector<Node*>;

/// Raises the outermost loops of a graph or, if it raises none, the outermost conditionals.
class FlowRaiser {
 public:
  FlowRaiser(Model& model, const Region& region, const Facts& facts, Refusals& refusals)
      : model_(model),
        graph_(*region.graph),
        facts_(facts),
        refusals_(refusals),
        order_(topological_order(graph_)),
        frames_(graph_, order_),
        liveness_(liveness_classes(graph_, order_, frames_)),
        demand_(region.function ? NodeMap<int>() : Demand(model, order_).classes()) {}

  int run() {
    const int loops = raise_each(outermost_loops(), &FlowRaiser::raise_loop);
    return loops > 0 ? loops : raise_each(outermost_conditionals(), &FlowRaiser::raise_conditional);
  }

 private:
  int raise_each(const std::vector<Outlets>& all, void (FlowRaiser::*raise)(const Outlets&)) {
    if (all.empty()) return 0;
    const std::vector<bool> is_ordered = can_finish_together(all);
    int raised = 0;
    for (size_t i = 0; i < all.size(); ++i) {
      try {
        insist(is_ordered[i], "one of its inputs depends on one of its outputs");
        for (const Node* outlet : all[i]) {
          insist(!outlet->fed, "a node inside it is fed or fetched");
          insist(liveness_[*outlet] == 0, kMayBeDead);
          insist(demand_[*outlet] == demand_[*all[i].front()], "its outputs are fetched with different feeds");
        }
        (this->*raise)(all[i]);
        ++raised;
      } catch (const NotRaised& refusal) {
        refusals_.push_back({all[i].front()->name(), std::string(refusal.reason)});
      }
    }
    return raised;
  }

  /// Sorts the graph again, but lets no outlet go before the others of its group are ready. A group that never goes
  /// would be in a cycle, or behind one, if it were one node.
  std::vector<bool> can_finish_together(const std::vector<Outlets>& groups) const {
    absl::flat_hash_map<const Node*, size_t> group_of;
    std::vector<size_t> missing;
    for (const Outlets& group : groups) {
      for (const Node* outlet : group) group_of[outlet] = missing.size();
      missing.push_back(group.size());
    }
    NodeMap<int> waiting(graph_);
    std::vector<Node*> ready;
    for (Node* node : order_) {
      node->for_each_predecessor([&](const Node& source) { waiting[*node] += is_back_edge(source, *node) ? 0 : 1; });
      if (waiting[*node] == 0) ready.push_back(node);
    }
    while (!ready.empty()) {
      const Node& node = *ready.back();
      ready.pop_back();
      node.for_each_successor([&](Node& user) {
        if (is_back_edge(node, user) || --waiting[user] > 0) return;
        const auto group = group_of.find(&user);
        if (group == group_of.end()) {
          ready.push_back(&user);
        } else if (--missing[group->second] == 0) {
          std::ranges::copy(groups[group->second], std::back_inserter(ready));
        }
      });
    }
    std::vector<bool> finishes;
    for (const size_t count : missing) finishes.push_back(count == 0);
    return finishes;
  }

  /// Adds the While or the If, in the outlets' place. `waits` are its control inputs.
  Node& add_call(const Outlets& outlets, std::string_view op, const Values& inputs, Attrs attrs,
                 const std::vector<std::pair<const char*, Function*>>& functions, const std::vector<Node*>& waits) {
    const Node& first = *outlets.front();
    const std::string scope = first.name().substr(0, first.name().rfind('/') + 1);
    const bool is_stateful = std::ranges::any_of(functions, [](const auto& each) { return each.second->stateful; });
    // Without the shapes, TensorFlow would take a loop's outputs to have those of its inputs.
    attrs.set("output_shapes", std::vector<Shape>(functions.front().second->results.size()));
    attrs.set("_lower_using_switch_merge", true);
    for (const auto& [attr, function] : functions)
      attrs.set(attr, FunctionRef{model_.add_function(fmt::format("tfgraft_{}", attr), std::move(*function))});
    Node& call =
        GraphEditor(graph_).add(fmt::format("{}{}", scope, op), fmt::format("{}{}", is_stateful ? "" : "Stateless", op),
                                inputs, std::move(attrs));
    call.device = first.device;
    for (Node* control : waits) graph_.add_control(*control, call);
    return call;
  }

  /// Whether a value from outside is there whenever the graph runs.
  bool is_always_live(Value value) const {
    return liveness_[*value.node] == 0 && frames_.of(*value.node) == 0 && !is_switch(*value.node);
  }

  // Loops

  std::vector<Outlets> outermost_loops() {
    std::vector<Outlets> exits(frames_.count());
    members_.resize(frames_.count());
    for (Node* node : order_) {
      members_[frames_.of(*node)].push_back(node);
      if (is_exit(*node) && frames_.of(*node) == 0 && liveness_[*node] == 0)
        exits[frames_.of(*node->input(0).node)].push_back(node);
    }
    std::erase_if(exits, [](const Outlets& each) { return each.empty(); });
    return exits;
  }

  /// A loop's own nodes, as against those that compute its condition and its next values.
  struct Skeleton {
    Node* condition = nullptr;
    /// The variables come first, and then the values that never change.
    Values operands;
    Values next;
    absl::flat_hash_map<Value, size_t> tested;
    /// For the body, which also reads the Switches.
    absl::flat_hash_map<Value, size_t> current;
    absl::flat_hash_set<const Node*> nodes;
    std::vector<Node*> waits;
  };

  void add_entry(Skeleton& loop, const Node& enter, Value inside) const {
    insist(enter.op() == op::Enter && !is_ref(enter.input(0).dtype()), "it uses a reference variable");
    insist(is_always_live(enter.input(0)) && liveness_[enter] == 0, kMayBeDead);
    loop.tested[inside] = loop.current[inside] = loop.operands.size();
    loop.operands.push_back(enter.input(0));
    loop.nodes.insert(&enter);
    std::ranges::copy(enter.controls(), std::back_inserter(loop.waits));
  }

  void add_variable(Skeleton& loop, const Node& merge) const {
    insist(merge.num_inputs() == 2 && merge.controls().empty(), kUnusualWiring);
    const int entry = is_enter(*merge.input(0).node) ? 0 : 1;
    const Node& enter = *merge.input(entry).node;
    insist(is_enter(enter) && !enter.flag("is_constant"), kUnusualWiring);
    add_entry(loop, enter, merge.output());
    loop.next.push_back(merge.input(1 - entry));
    loop.nodes.insert(&merge);
    for (const Use use : merge.output().uses()) {
      if (use.user->op() != op::Switch || use.slot != 0 || !use.user->input(1).produced_by(op::LoopCond)) continue;
      insist(use.user->controls().empty(), kUnusualWiring);
      loop.current[use.user->output(1)] = loop.operands.size() - 1;
      loop.nodes.insert(use.user);
    }
  }

  Skeleton skeleton_of(int frame) const {
    Skeleton loop;
    for (Node* node : members_[frame]) {
      insist(!node->pinned, "a node inside it is fed or fetched");
      if (is_loop_merge(*node)) add_variable(loop, *node);
      if (node->op() != op::LoopCond) continue;
      insist(!loop.condition, kUnusualWiring);
      loop.condition = node;
    }
    insist(loop.condition != nullptr, kUnusualWiring);
    for (const Node* node : members_[frame]) {
      if (is_enter(*node) && node->flag("is_constant")) add_entry(loop, *node, node->output());
    }
    return loop;
  }

  void raise_loop(const Outlets& exits) {
    const int frame = frames_.of(*exits.front()->input(0).node);
    const Skeleton loop = skeleton_of(frame);
    for (const Node* exit : exits) {
      const Value last = exit->input(0);
      insist(last.index == 0 && is_switch(*last.node) && loop.nodes.contains(last.node) && exit->controls().empty(),
             kUnusualWiring);
    }
    const auto is_inside = [&](const Node& node) { return frames_.of(node) != 0 && !loop.nodes.contains(&node); };
    Outliner test(model_, is_inside);
    Outliner body(model_, is_inside);
    test.collect({loop.condition->output()});
    body.collect(loop.next);
    // The body may read what the condition has computed, and then computes it again.
    for (const Node* node : test.nodes())
      insist(!body.holds(*node) || effects_of(model_, *node) == Effects::Pure, kUnusualWiring);
    Function test_function = test.build(loop.operands, loop.tested);
    Function body_function = body.build(loop.operands, loop.current);
    for (size_t i = loop.next.size(); i < loop.operands.size(); ++i)
      body_function.add_result(fmt::format("result_{}", i), body_function.arguments[i]->output());
    straighten_results(body_function, op::NextIteration);
    Node& predicate = *test_function.results.front()->input(0).node;
    test_function.body.set_input(
        predicate, 0,
        as_scalar(GraphEditor(test_function.body), predicate.input(0), facts_[loop.condition->input(0)].rank() == 0));
    straighten_results(test_function, op::LoopCond);
    require_live_results(test_function);
    require_live_results(body_function);

    const Node& call = add_call(exits, op::While, loop.operands,
                                {{"parallel_iterations", frames_[frame].enter->integer("parallel_iterations")}},
                                {{"body", &body_function}, {"cond", &test_function}}, loop.waits);
    for (Node* exit : exits)
      GraphEditor(graph_).become(*exit, op::Identity,
                                 {call.output(static_cast<int>(loop.current.at(exit->input(0).node->output(1))))});
  }

  /// These nodes end the copies, and may have control inputs, so they stay as Identities.
  static void straighten_results(Function& function, std::string_view op) {
    for (const Node* result : function.results) {
      if (Node* last = result->input(0).produced_by(op))
        GraphEditor(function.body).become(*last, op::Identity, last->input_values());
    }
  }

  // Conditionals

  bool is_outermost_switch(const Node& node) const {
    return node.op().is_any({op::Switch, op::RefSwitch}) && frames_.of(node) == 0 && !sides_[node].predicate;
  }

  Side side_of(Value value) const {
    if (!is_outermost_switch(*value.node)) return sides_[*value.node];
    return {behind_identities(value.node->input(1)), value.index};
  }

  bool closes_conditional(const Node& node) const {
    if (node.op() != op::Merge || node.num_inputs() != 2 || frames_.of(node) != 0) return false;
    const Side first = side_of(node.input(0));
    return first.predicate && side_of(node.input(1)) == Side{first.predicate, 1 - first.port};
  }

  /// Merges belong to one conditional if they share a computation. They may share constants and pivots without that,
  /// as those of all the layers of a Keras model do.
  std::vector<Outlets> outermost_conditionals() {
    UnionFind groups(graph_.id_limit());
    std::vector<bool> computes(graph_.id_limit());
    std::vector<Node*> merges;
    for (Node* node : order_) {
      Side side;
      const auto follow = [&](const Node& source, Side of_source) {
        if (!side.predicate) side = of_source;
        if (!computes[source.id()]) return;
        groups.unite(source.id(), node->id());
        computes[node->id()] = true;
      };
      for (const Value input : node->inputs()) follow(*input.node, side_of(input));
      for (const Node* control : node->controls()) follow(*control, sides_[*control]);
      if (closes_conditional(*node)) {
        merges.push_back(node);
        side = {};
      }
      sides_[*node] = side;
      computes[node->id()] = side.predicate && (computes[node->id()] || is_computation(*node));
    }
    std::map<uint32_t, Outlets> by_group;
    for (Node* merge : merges) by_group[groups.find(merge->id())].push_back(merge);
    std::vector<Outlets> conditionals;
    for (auto& [group, outlets] : by_group) conditionals.push_back(std::move(outlets));
    return conditionals;
  }

  /// What a conditional takes from outside.
  struct Captures {
    Values operands;
    /// By the value that a branch reads, and by the operand, which may be behind a Switch.
    absl::flat_hash_map<Value, size_t> argument_of;
    std::vector<Node*> waits;
  };

  void capture(Value read, Side side, Captures& captures) const {
    Value operand = read;
    if (is_outermost_switch(*read.node)) {
      insist(side_of(read) == side, kMayBeDead);
      insist(!read.node->fed, "a node inside it is fed or fetched");
      operand = read.node->input(0);
      std::ranges::copy(read.node->controls(), std::back_inserter(captures.waits));
      if (read.node->input(1) != side.predicate) captures.waits.push_back(read.node->input(1).node);
    }
    insist(!is_ref(operand.dtype()), "it uses a reference variable");
    insist(is_always_live(operand), kMayBeDead);
    const auto [entry, added] = captures.argument_of.try_emplace(operand, captures.operands.size());
    if (added) captures.operands.push_back(operand);
    captures.argument_of.emplace(read, size_t{entry->second});
  }

  void raise_conditional(const Outlets& merges) {
    const Value predicate = side_of(merges.front()->input(0)).predicate;
    insist(is_always_live(predicate), kMayBeDead);
    insist(!is_ref(predicate.dtype()), "it uses a reference variable");
    const auto slot_for = [&](const Node& merge, int port) { return side_of(merge.input(0)).port == port ? 0 : 1; };
    Captures captures;
    std::vector<Outliner> branches;
    for (const int port : {0, 1}) {
      const Side side{predicate, port};
      Values results;
      for (const Node* merge : merges) results.push_back(merge->input(slot_for(*merge, port)));
      Outliner& branch = branches.emplace_back(model_, [this, side](const Node& node) { return sides_[node] == side; });
      branch.collect(results);
      for (const Value input : branch.inputs()) capture(input, side, captures);
      std::ranges::copy(branch.controls(), std::back_inserter(captures.waits));
    }
    for (const Node* control : captures.waits)
      insist(liveness_[*control] == 0 && frames_.of(*control) == 0, kMayBeDead);

    // After the values come the Merges' second outputs, which say which input was live.
    std::vector<Function> functions;
    for (const int port : {0, 1}) {
      Function& function = functions.emplace_back(branches[port].build(captures.operands, captures.argument_of));
      for (const Node* merge : merges) {
        const Node& slot =
            GraphEditor(function.body).add_constant("slot", Tensor::scalar(DType::I32, slot_for(*merge, port)));
        function.add_result(fmt::format("result_{}", function.results.size()), slot.output());
      }
      require_live_results(function);
    }
    std::vector<DType> types;
    for (const Node* result : functions.front().results) types.push_back(result->input(0).dtype());
    Values inputs{as_scalar(GraphEditor(graph_), predicate, facts_[predicate].rank() == 0)};
    std::ranges::copy(captures.operands, std::back_inserter(inputs));
    const Node& call =
        add_call(merges, op::If, inputs, {{"Tout", types}},
                 {{"then_branch", &functions.back()}, {"else_branch", &functions.front()}}, captures.waits);
    for (int i = 0, count = static_cast<int>(merges.size()); i < count; ++i)
      GraphEditor(graph_).become(*merges[i], op::IdentityN, {call.output(i), call.output(count + i)});
  }

  Model& model_;
  Graph& graph_;
  const Facts& facts_;
  Refusals& refusals_;
  // All of these describe the graph as it was before the first edit.
  std::vector<Node*> order_;
  Frames frames_;
  NodeMap<int> liveness_;
  NodeMap<int> demand_;
  /// The nodes of each frame, without those of the frames inside it.
  std::vector<std::vector<Node*>> members_;
  NodeMap<Side> sides_;
};

bool has_old_control_flow(const Region& region) {
  return !region.is_jit_compiled && std::ranges::any_of(region.graph->nodes(), [](const Node* node) {
    return is_merge(*node) || node->op() == op::TensorArrayV3;
  });
}

}  // namespace

int raise_control_flow(Model& model, Refusals& refusals) {
  int total = 0;
  // Each round takes one level of nesting, and only the last one's refusals describe the finished model.
  while (std::ranges::any_of(regions_of(model), has_old_control_flow)) {
    const ModelFacts facts(model);
    Refusals declined;
    int raised = 0;
    for (const Region& region : facts.regions()) {
      if (!has_old_control_flow(region)) continue;
      const int arrays = raise_tensor_arrays(*region.graph, facts.of(*region.graph), declined);
      raised += arrays > 0 ? arrays : FlowRaiser(model, region, facts.of(*region.graph), declined).run();
    }
    if (raised == 0) {
      std::ranges::move(declined, std::back_inserter(refusals));
      break;
    }
    total += raised;
    prune(model);
  }
  return total;
}

}  // namespace tfgraft
