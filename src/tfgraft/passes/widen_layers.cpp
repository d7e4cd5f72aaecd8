// A model that was trained under a mixed policy casts its weights and its activations to 16 bits, in which a CPU is no
// faster. Values that must have one type form a group, and each group that computes anything becomes float32:
//
//   a = Cast(x) {DstT=f16}                         a = Identity(x)
//   b = MatMul(a, Cast(w) {DstT=f16})     becomes  b = MatMul(a, Identity(w))
//   y = Relu(b)                                    y = Cast(Relu(b)) {DstT=f16}     the output keeps its type
//
// A group that only passes a value from one Cast to another is a deliberate rounding, and stays.

#include "tfgraft/passes/widen_layers.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <functional>
#include <ranges>

#include "tfgraft/analysis/calls.h"
#include "tfgraft/ir/traversal.h"
#include "tfgraft/ops/op.h"
#include "tfgraft/ops/signature.h"
#include "tfgraft/rewrite/call_edits.h"
#include "tfgraft/rewrite/graph_editor.h"

namespace tfgraft {
namespace {

/// A list or a TensorArray has the type of its items, so it belongs to their group.
bool may_hold_items(DType type) { return type == DType::Variant || type == DType::Resource; }

Values ports_of(const Node& node) {
  Values ports = node.input_values();
  std::ranges::copy(node.outputs(), std::back_inserter(ports));
  return ports;
}

bool handles_items(const Node& node) {
  return has_trait(node, Trait::TensorList) ||
         node.op().is_any({op::EmptyTensorList, op::TensorArrayV3, op::TensorArrayWriteV3, op::TensorArrayScatterV3,
                           op::TensorArrayReadV3, op::TensorArrayGatherV3, op::TensorArrayConcatV3,
                           op::TensorArraySizeV3});
}

/// Whether the op means the same in float32, but for rounding.
bool is_indifferent_to_width(const Node& node) {
  if (node.op() == op::Const) return node.attr<Tensor>("value").is_real();
  const OpEntry& entry = entry_of(node.op());
  const auto is_text_or_reference = [](Value port) { return port.dtype() == DType::String || is_ref(port.dtype()); };
  if (node.op() != op::IdentityN && std::ranges::any_of(ports_of(node), is_text_or_reference)) return false;
  if (handles_items(node) || is_flow_primitive(node)) return true;
  const bool depends_on_bits = node.op().is_any({op::Bitcast, op::NextAfter}) || node.flag("Truncate") ||
                               node.op().str().find("Random") != std::string::npos;
  return entry.shape && entry.effects == Effects::Pure && entry.trait != Trait::Placeholder && !depends_on_bits;
}

class LayerWidener {
 public:
  explicit LayerWidener(Model& model) : model_(model), regions_(regions_of(model)) {}

  int run(Refusals& refusals) {
    for (const Region& region : regions_) {
      for (Node* node : region.graph->nodes()) join_ports(*node);
    }
    choose_values(refusals);
    if (wide_.empty()) return 0;
    std::vector<std::pair<Graph*, Node*>> changed;
    for (const Region& region : regions_) {
      for (Node* node : region.graph->nodes()) {
        if (std::ranges::any_of(ports_of(*node), [&](Value port) { return wide_.contains(port); }))
          changed.emplace_back(region.graph, node);
      }
    }
    for (const auto& [graph, node] : changed) widen_outputs(*graph, *node);
    for (const auto& [graph, node] : changed) {
      if (fixed_.contains(node)) narrow_inputs(*graph, *node);
    }
    // A call site takes its types from its bodies, which come after it.
    for (const auto& [graph, node] : std::views::reverse(changed)) {
      if (!fixed_.contains(node)) update_attrs(*graph, *node);
    }
    return static_cast<int>(changed.size());
  }

 private:
  uint32_t group_of(Value value) {
    const auto [entry, added] = members_.try_emplace(value);
    if (added) entry->second = groups_.add();
    return groups_.find(entry->second);
  }

  static bool is_member(Value value) { return is_sixteen_bit_float(value.dtype()) || may_hold_items(value.dtype()); }

  void join(Value a, Value b) {
    if (is_member(a) && is_member(b)) groups_.unite(group_of(a), group_of(b));
  }

  void join_bodies(const Node& node, const CallSite& site) {
    for (const Function* body : site.bodies) {
      for (int slot = site.first_argument(); const Node* argument : body->arguments)
        join(node.input(slot++), argument->output());
    }
    for (int i = 0; i < node.num_outputs(); ++i) {
      for (const Function* body : site.producers()) join(node.output(i), body->results[i]->input(0));
      if (site.kind == CallSite::Kind::Loop) join(node.output(i), node.input(i));
    }
  }

  void join_ports(Node& node) {
    if (is_function_boundary(node)) return;
    Values ports = ports_of(node);
    std::erase_if(ports, std::not_fn(is_member));
    if (ports.empty()) return;
    for (const Value port : ports) group_of(port);
    // One node cannot hand on the outputs of a Switch, since one of them is dead.
    const bool keeps_outputs = node.fed || (node.pinned && is_switch(node));
    if (const auto site = call_site(model_, node)) {
      join_bodies(node, *site);
      if (keeps_outputs) stuck_.insert(stuck_.end(), ports.begin(), ports.end());
    } else if (keeps_outputs || !is_indifferent_to_width(node)) {
      fixed_.insert(&node);
    } else if (node.op() == op::IdentityN) {
      for (int i = 0; i < node.num_inputs(); ++i) join(node.input(i), node.output(i));
    } else if (node.op() != op::Cast) {
      for (const Value port : ports) join(port, ports.front());
      const auto is_narrow = [](Value output) { return is_sixteen_bit_float(output.dtype()); };
      if (is_computation(node) && std::ranges::any_of(node.outputs(), is_narrow)) computing_.push_back(ports.front());
    }
    // No Cast can stand between a list and a node that must see it as it was.
    if (fixed_.contains(&node) || node.pinned) {
      std::ranges::copy_if(ports, std::back_inserter(stuck_), [&](Value port) {
        return may_hold_items(port.dtype()) && (fixed_.contains(&node) || port.node == &node);
      });
    }
  }

  void choose_values(Refusals& refusals) {
    absl::flat_hash_set<uint32_t> chosen;
    for (const Value value : computing_) chosen.insert(group_of(value));
    for (const Value value : stuck_) {
      if (chosen.erase(group_of(value)) > 0)
        refusals.push_back({value.node->name(), "its 16-bit values are seen where no Cast can be put"});
    }
    for (const auto& [value, member] : members_) {
      if (chosen.contains(groups_.find(member))) wide_.emplace(value, value.dtype());
    }
  }

  static Value cast(Graph& graph, Value value, DType to) {
    const Place place{value.node->name() + "/to_" + short_name(to), value.node->device};
    return GraphEditor(graph).at(place).add(op::Cast, {value}, {{"DstT", to}});
  }

  void widen_outputs(Graph& graph, Node& node) {
    const DTypes before = node.output_types();
    DTypes after = before;
    for (const Value output : node.outputs()) {
      if (!wide_.contains(output) || !is_sixteen_bit_float(output.dtype())) continue;
      after[output.index] = DType::F32;
      if (!fixed_.contains(&node)) continue;
      const std::vector<Use> uses(output.uses().begin(), output.uses().end());
      Value widened;
      for (const Use use : uses) {
        if (fixed_.contains(use.user)) continue;
        if (!widened) widened = cast(graph, output, DType::F32);
        graph.set_input(*use.user, use.slot, widened);
      }
    }
    if (fixed_.contains(&node) || after == before) return;
    graph.mutate(node, node.op(), after);
    if (node.pinned && node.op() != op::Arg) keep_fetched_types(graph, node, before);
  }

  /// Hands the node's name to a new one, whose outputs have the types that the node had.
  static void keep_fetched_types(Graph& graph, Node& node, const DTypes& types) {
    const std::string name = node.name();
    graph.rename(node, name + "/f32");
    Values fetched = node.outputs();
    for (Value& value : fetched) {
      if (value.dtype() != types[value.index]) value = cast(graph, value, types[value.index]);
    }
    Node& forwarder = GraphEditor(graph).add(name, fetched.size() == 1 ? op::Identity : op::IdentityN, fetched);
    forwarder.device = node.device;
    forwarder.pinned = std::exchange(node.pinned, false);
  }

  /// For a node that keeps its types.
  void narrow_inputs(Graph& graph, Node& node) const {
    for (int slot = 0; slot < node.num_inputs(); ++slot) {
      const Value input = node.input(slot);
      if (wide_.contains(input) && input.dtype() == DType::F32)
        graph.set_input(node, slot, cast(graph, input, wide_.at(input)));
    }
  }

  /// Makes the node's attrs agree with the new types of its inputs and outputs.
  void update_attrs(Graph& graph, Node& node) const {
    // These describe a list's items.
    node.foreign_fields.clear();
    for (const char* stale : {"_handle_dtypes", "_handle_shapes"}) node.attrs.erase(stale);
    if (const auto site = call_site(model_, node)) return reconnect_call(graph, node, *site, node.input_values());
    if (node.op() == op::Retval) return node.attrs.set("T", node.input(0).dtype());
    if (node.op() == op::Arg) return;
    if (node.op() == op::Const)
      return GraphEditor(graph).become_constant(node, with_float_type(node.attr<Tensor>("value"), DType::F32));
    if (node.op() == op::Cast) {
      if (node.input(0).dtype() == node.output().dtype())
        return GraphEditor(graph).become(node, op::Identity, node.input_values());
      node.attrs.set("DstT", node.output().dtype());
    } else {
      for (const auto& [name, attr] : Attrs(node.attrs)) {
        if (const auto* type = attr.get_if<DType>(); type && is_sixteen_bit_float(*type))
          node.attrs.set(name, DType::F32);
      }
    }
    connect(graph, node, node.input_values());
  }

  Model& model_;
  std::vector<Region> regions_;
  UnionFind groups_;
  absl::flat_hash_map<Value, uint32_t> members_;
  /// A member of each group that computes, and of each that cannot change.
  Values computing_;
  Values stuck_;
  /// The nodes that keep their types, behind Casts.
  absl::flat_hash_set<const Node*> fixed_;
  /// The members of the groups that become float32, with the types that they had.
  absl::flat_hash_map<Value, DType> wide_;
};

}  // namespace

std::optional<DType> sixteen_bit_layer_type(const Model& model) {
  std::optional<DType> coarsest;
  for (const Region& region : regions_of(model)) {
    for (const Node* node : region.graph->nodes()) {
      const bool is_layer = entry_of(node->op()).work && node->num_outputs() > 0;
      if (is_layer && is_sixteen_bit_float(node->output().dtype()) && coarsest != DType::BF16)
        coarsest = node->output().dtype();
    }
  }
  return coarsest;
}

Tensor with_float_type(const Tensor& tensor, DType to) {
  const auto count = static_cast<int64_t>(tensor.stored().size() / byte_width(tensor.dtype()));
  const Tensor stored = Tensor::from_bytes(tensor.dtype(), {count}, std::string(tensor.stored()));
  return Tensor::from_doubles(to, tensor.dims(), stored.doubles());
}

int widen_layers(Model& model, Refusals& refusals) {
  return sixteen_bit_layer_type(model) ? LayerWidener(model).run(refusals) : 0;
}

}  // namespace tfgraft
