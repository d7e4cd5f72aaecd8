#include "tfgraft/editing/editable_graph.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "tfgraft/ir/literal.h"
#include "tfgraft/ops/signature.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

std::string quoted_with_op(const Node& node) { return fmt::format("'{}' ({})", node.name(), node.op().str()); }

std::string type_names(std::span<const DType> types) {
  const auto append = [](std::string* out, DType type) { *out += long_name(type); };
  return types.empty() ? "nothing" : absl::StrJoin(types, ", ", append);
}

/// These ops are wired to one another, or to the model's interface, in ways that no single edit keeps.
void require_ordinary_op(const Node& node) {
  if (has_trait(node, Trait::Placeholder))
    throw BadInput("a {} is an input: use add_input and remove_input of a signature", node.op().str());
  if (is_flow_primitive(node) || is_function_boundary(node) || !body_attrs(node).empty()) {
    throw BadInput("{} belongs to a loop, a branch or a call, and cannot be added or changed; edit the nodes inside",
                   quoted_with_op(node));
  }
}

/// The Merge, Switch and Exit of a TensorFlow 1 loop must read just what they do.
void require_rewirable(const Node& node) {
  const bool is_loop_switch = is_switch(node) && node.input(1).node->op() == op::LoopCond;
  if (is_loop_switch || is_loop_merge(node) || is_exit(node)) {
    throw BadInput("{} steers a TensorFlow 1 loop, so its inputs cannot change; edit before the loop, or in its body",
                   quoted_with_op(node));
  }
}

/// Only a loop's Merge may wait for a node that skips some of its iterations.
void require_readable(const Node& node) {
  if (is_next_iteration(node) || (is_enter(node) && !node.flag("is_constant")))
    throw BadInput("only the Merge of its TensorFlow 1 loop can use {}", quoted_with_op(node));
  if (node.op().is_any({op::Retval, op::Effects}))
    throw BadInput("'{}' is the end of its body, so nothing can wait for it", node.name());
}

void require_input_type(Use use, DType wanted, Value given) {
  if (given.dtype() == wanted || base_type(given.dtype()) == wanted) return;
  throw BadInput("{} needs {} as input {}, but '{}' is {}", quoted_with_op(*use.user), long_name(wanted), use.slot,
                 given.name(), long_name(given.dtype()));
}

void require_known_type(Value value) {
  if (value.dtype() != DType::Unknown) return;
  throw BadInput("the type of '{}' is unknown, since the file does not define the op {}", value.name(),
                 value.node->op().str());
}

void require_attrs_fit(const Node& node, const NodeRequest& request) {
  for (const auto& [name, asked] : request.attrs) {
    const Attr& actual = *node.attrs.find(name.str());
    if (actual == asked) continue;
    throw BadInput("{}: attr '{}' is given as {}, but the inputs make it {}", quoted_with_op(node), name.str(),
                   to_literal(asked, 0), to_literal(actual, 0));
  }
  if (node.op() == op::Const && node.attr<Tensor>("value").dtype() != node.output().dtype())
    throw BadInput("{} would hold a value of another type than its dtype", quoted_with_op(node));
  if (!request.allowed_types) return;
  for (const auto& [name, allowed] : *request.allowed_types) {
    const Attr* attr = node.attrs.find(name);
    if (!attr) continue;
    for (const Attr& item : attr->items()) {
      const auto* type = item.get_if<DType>();
      if (type && std::ranges::count(allowed, *type) == 0)
        throw BadInput("{} does not take {} for '{}', only {}", request.op, long_name(*type), name,
                       type_names(allowed));
    }
  }
}

}  // namespace

void require_node_name(std::string_view name) {
  const auto may_start = [](unsigned char c) { return std::isalnum(c) || c == '.'; };
  const auto may_follow = [&](unsigned char c) { return may_start(c) || c == '_' || c == '-' || c == '/'; };
  if (name.empty() || !may_start(name.front()) || !std::ranges::all_of(name, may_follow))
    throw BadInput("'{}' cannot name a node: use letters, digits and . _ - /, and start with a letter or digit", name);
}

/// The nodes that an edit has made so far. They are erased again unless it gets as far as `keep`.
class EditableGraph::Draft {
 public:
  explicit Draft(Graph& graph) : graph_(graph) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { graph_.erase_all(nodes_); }

  Node& add(Node& node) { return *nodes_.emplace_back(&node); }
  void erase_last() {
    graph_.erase(*nodes_.back());
    nodes_.pop_back();
  }
  void keep() { nodes_.clear(); }

 private:
  Graph& graph_;
  std::vector<Node*> nodes_;
};

EditableGraph::EditableGraph(Model& model, EditableGraph* parent, Node* caller, Function* function)
    : model_(model),
      parent_(parent),
      caller_(caller),
      function_(function),
      editor_(function ? function->body : model.graph),
      order_(graph()),
      facts_(model, graph(), {parent ? &parent->facts_ : nullptr, caller, function}, editor_.frames().count() > 1) {}

std::vector<EditableGraph*> EditableGraph::bodies_of(Node& node) {
  const auto site = call_site(model_, node);
  if (!site) return {};
  std::vector<EditableGraph*> bodies;
  for (Function* function : site->bodies) {
    auto& body = bodies_[function];
    if (!body) body = std::make_unique<EditableGraph>(model_, this, &node, function);
    bodies.push_back(body.get());
  }
  return bodies;
}

Place EditableGraph::place_for(const NodeRequest& request) {
  Place place;
  const auto first =
      std::ranges::find_if(request.inputs, [](const Operand& each) { return std::get_if<Value>(&each); });
  if (first != request.inputs.end()) place = editor_.place_of(*std::get<Value>(*first).node);
  if (request.name.empty()) {
    place.name = request.op.substr(request.op.starts_with('_') ? 1 : 0);
    return place;
  }
  require_node_name(request.name);
  if (graph().find(request.name)) throw BadInput("there is a node named '{}' already", request.name);
  place.name = request.name;
  return place;
}

Value EditableGraph::value_for(Draft& draft, const Operand& operand, const Place& place) {
  if (const auto* value = std::get_if<Value>(&operand)) return *value;
  Node& constant = draft.add(editor_.add_constant(place.name + "/Const", std::get<Tensor>(operand)));
  editor_.put(constant, place);
  order_.add(constant);
  return constant.output();
}

void EditableGraph::require_same_loop(const Node& source, int frame, std::string_view user) {
  require_readable(source);
  if (editor_.frames().of(source) != frame)
    throw BadInput("'{}' cannot use '{}': they are not in the same TensorFlow 1 loop", user, source.name());
}

Node& EditableGraph::build(Draft& draft, const NodeRequest& request, const Place& place) {
  Values inputs;
  for (const Operand& operand : request.inputs) {
    inputs.push_back(value_for(draft, operand, place));
    require_known_type(inputs.back());
    require_same_loop(*inputs.back().node, place.frame, place.name);
  }
  Node& node = draft.add(graph().add(place.name, Symbol(request.op), {}));
  require_ordinary_op(node);
  editor_.become(node, request.op, inputs, request.attrs);
  const DTypes wanted = signature_of(node)->input_types(node);
  for (int slot = 0; slot < node.num_inputs(); ++slot) require_input_type({&node, slot}, wanted[slot], inputs[slot]);
  require_attrs_fit(node, request);
  editor_.put(node, place);
  order_.add(node);
  return node;
}

Node& EditableGraph::add(const NodeRequest& request) {
  Draft draft(graph());
  Node& node = build(draft, request, place_for(request));
  draft.keep();
  note_effects_of(node);
  return node;
}

Node& EditableGraph::add_placeholder(std::string_view name, DType dtype, const Shape& shape) {
  Node& node = editor_.add(name, op::Placeholder, {}, {{"dtype", dtype}, {"shape", shape}});
  order_.add(node);
  return node;
}

Node& EditableGraph::insert_after(Value value, const NodeRequest& request) {
  Draft draft(graph());
  Node& node = build(draft, request, place_for(request));
  if (node.num_outputs() == 0) throw BadInput("{} has no output to put in place of '{}'", request.op, value.name());
  reroute(value, node.output(), {&node});
  draft.keep();
  note_effects_of(node);
  return node;
}

void EditableGraph::replace(Node& node, const NodeRequest& request) {
  require_ordinary_op(node);
  if (node.fed) throw BadInput("'{}' is fed by the caller, so it cannot change", node.name());
  Draft draft(graph());
  const Node& trial = build(draft, request, editor_.place_of(node, "/new"));
  if (trial.output_types() != node.output_types()) {
    throw BadInput("{} gives {}, but this {} would give {}", quoted_with_op(node), type_names(node.output_types()),
                   request.op, type_names(trial.output_types()));
  }
  trial.for_each_predecessor([&](const Node& source) { make_way_for_edge(source, node); });
  editor_.become(node, request.op, trial.input_values(), trial.attrs);
  editor_.copy_controls(trial, node);
  draft.erase_last();
  draft.keep();
  note_effects_of(node);
  mark_edited(node);
}

void EditableGraph::make_way_for_edge(const Node& source, const Node& target) {
  if (order_.put_before(source, target)) return;
  if (&source == &target) throw BadInput("that would make a cycle: '{}' would depend on itself", source.name());
  throw BadInput("that would make a cycle: '{}' would depend on '{}', which depends on it", target.name(),
                 source.name());
}

/// Checks an edge, and makes way for it. Making way changes no edge, and stays good while others are prepared.
void EditableGraph::prepare_input(Use use, Value value) {
  const Node& reader = *use.user;
  const Value old = reader.input(use.slot);
  require_rewirable(reader);
  if (value.dtype() != old.dtype()) {
    const OpSignature* signature = signature_of(reader);
    require_input_type(use, signature ? signature->input_types(reader).at(use.slot) : old.dtype(), value);
  }
  require_same_loop(*value.node, editor_.frames().of(*old.node), reader.name());
  make_way_for_edge(*value.node, reader);
}

void EditableGraph::set_input(Node& reader, int slot, const Operand& input) {
  if (slot < 0 || slot >= reader.num_inputs())
    throw BadInput("{} has {} inputs, and so no input {}", quoted_with_op(reader), reader.num_inputs(), slot);
  Draft draft(graph());
  const Value value = value_for(draft, input, editor_.place_of(*reader.input(slot).node, ""));
  prepare_input({&reader, slot}, value);
  graph().set_input(reader, slot, value);
  draft.keep();
  mark_edited(reader);
}

void EditableGraph::replace_uses(Value value, const Operand& replacement, const std::vector<Node*>& kept) {
  Draft draft(graph());
  reroute(value, value_for(draft, replacement, editor_.place_of(*value.node, "")), kept);
  draft.keep();
}

void EditableGraph::reroute(Value value, Value replacement, const std::vector<Node*>& kept) {
  if (value == replacement) return;
  if (base_type(value.dtype()) != base_type(replacement.dtype())) {
    throw BadInput("'{}' is {}, so '{}', which is {}, cannot take its place", value.name(), long_name(value.dtype()),
                   replacement.name(), long_name(replacement.dtype()));
  }
  const absl::flat_hash_set<const Node*> is_kept(kept.begin(), kept.end());
  std::vector<Use> uses(value.uses().begin(), value.uses().end());
  std::erase_if(uses, [&](Use use) { return is_kept.contains(use.user); });
  for (const Use use : uses) prepare_input(use, replacement);
  if (is_fetched(value)) hand_on_fetches(value, replacement);
  editor_.reroute(uses, replacement);
  for (const Use use : uses) mark_edited(*use.user);
}

bool EditableGraph::is_fetched(Value value) const {
  if (function_ || !value.node->pinned) return false;
  for (const Signature& signature : model_.signatures) {
    for (const Port& port : signature.outputs) {
      // Whoever fetches "split" from a GraphDef can fetch "split:1" too.
      const bool gives_all_outputs = port.encoding.empty() && !is_switch(*value.node);
      for (const std::string& tensor : port.tensors) {
        const Value given = graph().find_value(tensor);
        if (given == value || (gives_all_outputs && given.node == value.node)) return true;
      }
    }
  }
  return false;
}

/// A new node takes over the name that callers fetch, and passes on `replacement` and the other outputs:
///
///   y = Split(x)    becomes    y/original = Split(x)    y = IdentityN(y/original:0, replacement)
void EditableGraph::hand_on_fetches(Value value, Value replacement) {
  Node& old = *value.node;
  if (old.fed)
    throw BadInput("'{}' is both fed and fetched, so its name cannot move; remove that output first", value.name());
  if (is_switch(old))
    throw BadInput("'{}' is fetched from a Switch, whose name cannot move; remove that output first", value.name());
  require_same_loop(*replacement.node, 0, old.name());
  Values values = old.outputs();
  values[value.index] = replacement;
  std::ranges::for_each(values, require_known_type);
  const std::string name = old.name();
  graph().rename(old, name + "/original");
  Node& successor = editor_.add(name, values.size() == 1 ? op::Identity : op::IdentityN, values);
  successor.device = old.device;
  successor.pinned = std::exchange(old.pinned, false);
  order_.add(successor);
  mark_edited(successor);
}

void EditableGraph::set_constant(Node& constant, const Tensor& value) {
  const Tensor old = constant.attr<Tensor>("value");
  constant.attrs.set("value", value);
  facts_.forget(constant);
  // Integers may be sizes.
  if (!is_float(value.dtype()) || value.dims() != old.dims() || value.rank() == 0) mark_edited(constant);
}

void EditableGraph::add_control(Node& source, Node& target) {
  require_rewirable(target);
  if (target.op().is_any({op::Arg, op::Retval}))
    throw BadInput("'{}' is an argument or a result of its body, so it cannot wait", target.name());
  const Node& inside = is_enter(target) ? *target.input(0).node : target;
  require_same_loop(source, editor_.frames().of(inside), target.name());
  if (source.op() == op::Arg)
    throw BadInput("nothing can wait for the argument '{}'; wait for an Identity of it", source.name());
  make_way_for_edge(source, target);
  graph().add_control(source, target);
}

void EditableGraph::remove_control(Node& source, Node& target) {
  if (!target.has_control(source)) throw BadInput("'{}' does not wait for '{}'", target.name(), source.name());
  if (is_in_loop(target) && target.inputs().empty() && target.controls().size() == 1)
    throw BadInput("only that control edge keeps '{}' in its TensorFlow 1 loop", target.name());
  graph().remove_control(source, target);
}

void EditableGraph::erase(std::vector<Node*> nodes) {
  absl::flat_hash_set<const Node*> going;
  std::erase_if(nodes, [&](const Node* node) { return !going.insert(node).second; });
  for (const Node* node : nodes) {
    if (node->pinned) {
      throw BadInput("'{}' cannot be deleted: it is part of the {}'s interface", node->name(),
                     function_ ? "body" : "model");
    }
    node->for_each_successor([&](const Node& user) {
      if (going.contains(&user)) return;
      throw BadInput("'{}' cannot be deleted: '{}' still {} it", node->name(), user.name(),
                     user.has_control(*node) ? "waits for" : "reads");
    });
  }
  const bool changes_loops = std::ranges::any_of(nodes, [](const Node* node) { return is_flow_primitive(*node); });
  graph().erase_all(nodes);
  if (changes_loops) editor_ = GraphEditor(graph());
}

void EditableGraph::mark_edited(Node& node) {
  facts_.forget(node);
  node.attrs.set(kEditedAttr, true);
  for (const EditableGraph* inner = this; inner->parent_; inner = inner->parent_)
    inner->caller_->attrs.set(kEditedAttr, true);
}

/// TensorFlow would merge or fold the runs of a body that claims to have no state.
void EditableGraph::note_effects_of(const Node& node) {
  if (!function_ || !signature_of(node)->stateful) return;
  function_->stateful = true;
  constexpr std::string_view kStateless = "Stateless";
  const std::string& name = caller_->op().str();
  if (name.starts_with(kStateless)) {
    parent_->graph().mutate(*caller_, Symbol(name.substr(kStateless.size())), caller_->output_types());
  } else if (caller_->op() == op::PartitionedCall) {
    parent_->graph().mutate(*caller_, Symbol(op::StatefulPartitionedCall), caller_->output_types());
  }
  parent_->note_effects_of(*caller_);
}

}  // namespace tfgraft
