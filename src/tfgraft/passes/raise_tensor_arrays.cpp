// A TensorArray is a mutable object, and its flow value only orders the ops on it. A TensorList is a value. The flow
// can become the list where one op writes the array, and every reader comes after that:
//
//   a = TensorArrayV3(n)                                     flow = TensorListReserve(shape, n)
//   flow = TensorArrayWriteV3(a, i, x, flow)      becomes    flow = TensorListSetItem(flow, i, x)       in a loop
//   y = TensorArrayGatherV3(a, Range(0, n, 1), flow)         y = TensorListStack(flow, shape)
//
// An array also refuses what a list allows: a second write or read of an element, and often a read of one that was
// never written. So it is converted only where none of those can happen.

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <ranges>

#include "tfgraft/analysis/loops.h"
#include "tfgraft/ops/signature.h"
#include "tfgraft/passes/structure.h"
#include "tfgraft/rewrite/graph_editor.h"

namespace tfgraft {
namespace {

bool is_loop_gate(const Node& node) { return node.op() == op::Switch && node.input(1).produced_by(op::LoopCond); }

/// Sees through the nodes that only bring a value into a branch or a loop.
Value where_made(Value value) {
  while (!value.node->fed &&
         (value.node->op() == op::Identity || (value.node->op() == op::Switch && !is_loop_gate(*value.node)) ||
          (value.node->op() == op::Enter && value.node->flag("is_constant"))))
    value = value.node->input(0);
  return value;
}

bool is_literal(Value value, int64_t number) {
  const Tensor tensor = literal_value(where_made(value));
  return tensor && tensor.rank() == 0 && is_index(tensor.dtype()) && tensor.ints().front() == number;
}

/// A variable of a TensorFlow 1 loop.
struct FrameVariable {
  Node* merge;
  Value initial;
  Value next;
  /// The input of the LoopCond.
  Value condition;
};

/// The variable, if the value is one as the loop's body reads it.
std::optional<FrameVariable> as_frame_variable(Value value) {
  if (!is_loop_gate(*value.node) || value.index != 1) return std::nullopt;
  Node* merge = value.node->input(0).produced_by(op::Merge);
  if (!merge || merge->num_inputs() != 2) return std::nullopt;
  const int entry = is_enter(*merge->input(0).node) ? 0 : 1;
  const Node* enter = merge->input(entry).produced_by(op::Enter);
  const Node* next = merge->input(1 - entry).produced_by(op::NextIteration);
  if (!enter || !next) return std::nullopt;
  return FrameVariable{merge, enter->input(0), behind_identities(next->input(0)), value.node->input(1).node->input(0)};
}

/// The variable, if the value is one that is 0, 1, 2 and so on.
std::optional<FrameVariable> as_counter(Value value) {
  value = where_made(value);
  const auto variable = as_frame_variable(value);
  const Node* sum = variable ? produced_by(variable->next, Trait::Addition) : nullptr;
  const bool counts =
      sum && is_literal(variable->initial, 0) && where_made(sum->input(0)) == value && is_literal(sum->input(1), 1);
  return counts ? variable : std::nullopt;
}

class ArrayRaiser {
 public:
  ArrayRaiser(GraphEditor& editor, const Facts& facts, Node& array) : editor_(editor), facts_(facts), array_(array) {}

  /// Empty if the array can become a list.
  std::string_view refusal() {
    if (!find_ops() || !find_flows()) return "it is fetched, or is used in a way that a list has no op for";
    if (writers_.size() != 1) return "it is not written by exactly one op";
    const Node& writer = *writers_.front();
    if (writer.op() == op::TensorArrayScatterV3 ? !is_filled_at_once(writer) : !is_filled_in_turn(writer))
      return "an element may be written twice, or not in turn";
    if (readers_.size() > 1 && array_.flag("clear_after_read")) return "an element may be read twice";
    for (const Node* reader : readers_) {
      if (const std::string_view reason = refusal_to_read(*reader, writer); !reason.empty()) return reason;
    }
    return "";
  }

  void convert() {
    const Attrs type{{"element_dtype", array_.attr<DType>("dtype")}};
    const Shape& declared = array_.attr<Shape>("element_shape");
    const NodeBuilder build = editor_.beside(array_);
    const Value list = build.add(op::TensorListReserve, {shape_beside(array_, declared), array_.input(0)}, type);
    editor_.copy_controls(array_, *list.node);
    editor_.graph().replace_uses(array_.output(1), list);
    for (Node* node : plumbing_) {
      node->attrs.set("T", DType::Variant);
      node->attrs.erase("_class");
      node->foreign_fields.clear();
      complete_from_signature(editor_.graph(), *node);
    }
    Node& writer = *writers_.front();
    if (writer.op() == op::TensorArrayScatterV3) {
      editor_.become(writer, op::TensorListFromTensor, {writer.input(2), shape_beside(writer, declared)});
    } else {
      editor_.become(writer, op::TensorListSetItem, {writer.input(3), writer.input(1), writer.input(2)},
                     {{"resize_if_index_out_of_bounds", array_.flag("dynamic_size")}});
    }
    for (Node* size : measurers_) editor_.become(*size, op::TensorListLength, {size->input(1)});
    for (Node* reader : readers_) convert_reader(*reader, type);
  }

 private:
  static Value flow_into(const Node& node) { return node.inputs().back(); }
  static bool passes_on(Use use) {
    return use.slot == 0 && use.user->op().is_any({op::Identity, op::Enter, op::Switch}) && !use.user->pinned;
  }

  bool find_ops() {
    for (Values handles{array_.output(0)}; !handles.empty();) {
      const Value handle = handles.back();
      handles.pop_back();
      for (const Use use : handle.uses()) {
        Node& user = *use.user;
        if (passes_on(use)) {
          std::ranges::copy(user.outputs(), std::back_inserter(handles));
        } else if (user.op().is_any({op::TensorArrayWriteV3, op::TensorArrayScatterV3}) && !user.pinned) {
          writers_.push_back(&user);
        } else if (user.op().is_any({op::TensorArrayReadV3, op::TensorArrayGatherV3, op::TensorArrayConcatV3})) {
          readers_.push_back(&user);
        } else if (user.op() == op::TensorArraySizeV3) {
          measurers_.push_back(&user);
        } else {
          return false;
        }
        if (!passes_on(use)) ops_.insert(&user);
      }
    }
    return !array_.pinned && std::ranges::none_of(ops_, &Node::fed);
  }

  /// True if the flow reaches all the array's ops and nothing else, and meets no other value in a Merge.
  bool find_flows() {
    absl::flat_hash_set<Value> flows{array_.output(1)};
    for (Values pending{array_.output(1)}; !pending.empty();) {
      const Value flow = pending.back();
      pending.pop_back();
      for (const Use use : flow.uses()) {
        Node& user = *use.user;
        const bool is_op = ops_.contains(&user) && use.slot + 1 == user.num_inputs();
        const bool is_plumbing =
            passes_on(use) || (user.op().is_any({op::Merge, op::Exit, op::NextIteration}) && !user.pinned);
        if (!is_op && !is_plumbing) return false;
        if ((is_op && std::ranges::count(writers_, &user) == 0) || !flows.insert(user.output()).second) continue;
        if (is_plumbing) plumbing_.push_back(&user);
        pending.push_back(user.output());
        if (is_switch(user)) flows.insert(pending.emplace_back(user.output(1)));
      }
    }
    const auto is_flow = [&](Value value) { return flows.contains(value); };
    return std::ranges::all_of(ops_, [&](const Node* node) { return is_flow(flow_into(*node)); }) &&
           std::ranges::all_of(plumbing_, [&](const Node* node) {
             return !is_merge(*node) || std::ranges::all_of(node->inputs(), is_flow);
           });
  }

  Dim number_of(Value value) const {
    const auto elements = facts_[value].elements();
    return elements && elements->size() == 1 ? elements->front() : Dim();
  }

  bool is_declared_size(Value value) const {
    return where_made(value) == where_made(array_.input(0)) || number_of(value) == number_of(array_.input(0));
  }

  /// Whether the indices are all those of the array in order, as the reader finds it.
  bool are_all_indices(const Node& user) const {
    const Value indices = where_made(user.input(1));
    if (const Tensor listed = literal_value(indices); listed && listed.rank() == 1) {
      return !array_.flag("dynamic_size") && number_of(array_.input(0)) == Dim(listed.size()) &&
             std::ranges::equal(listed.ints(), std::views::iota(int64_t{0}, listed.size()));
    }
    const Node* range = indices.produced_by(op::Range);
    if (!range || !is_literal(range->input(0), 0) || !is_literal(range->input(2), 1)) return false;
    const Node* size = where_made(range->input(1)).produced_by(op::TensorArraySizeV3);
    if (size && ops_.contains(size) && where_made(flow_into(*size)) == where_made(flow_into(user))) return true;
    return !array_.flag("dynamic_size") && is_declared_size(range->input(1));
  }

  bool is_beside_array(const Node& node) const { return editor_.frames().of(node) == editor_.frames().of(array_); }

  bool is_filled_at_once(const Node& scatter) const {
    const Fact& rows = facts_[scatter.input(2)];
    return is_beside_array(scatter) && where_made(flow_into(scatter)) == array_.output(1) && are_all_indices(scatter) &&
           !array_.flag("dynamic_size") && rows.rank() > 0 && rows.dims.value().front() == number_of(array_.input(0));
  }

  /// Whether each iteration of one loop writes the next element.
  bool is_filled_in_turn(const Node& write) const {
    const auto flow = as_frame_variable(behind_identities(flow_into(write)));
    const auto counter = as_counter(write.input(1));
    return flow && counter && flow->condition == counter->condition && flow->next == write.output() &&
           where_made(flow->initial) == array_.output(1) && is_beside_array(*flow->initial.node);
  }

  bool comes_after(const Node& reader, const Node& writer) const {
    const Value flow = where_made(flow_into(reader));
    if (writer.op() == op::TensorArrayScatterV3) return flow == writer.output();
    return is_exit(*flow.node) && flow.node->input(0).node == behind_identities(flow_into(writer)).node;
  }

  /// Whether the loop that writes the array leaves no element out.
  bool is_filled_to_the_end(const Node& write) const {
    if (array_.flag("dynamic_size") && is_literal(array_.input(0), 0)) return true;
    const FrameVariable counter = as_counter(write.input(1)).value();
    const Node* less = behind_identities(counter.condition).produced_by(op::Less);
    return less && behind_identities(less->input(0)) == counter.merge->output() && is_declared_size(less->input(1));
  }

  /// Whether the items that a loop writes provably have one shape: each size is a number, or came into the loop.
  bool has_one_item_shape(const Node& write) const {
    Dims outer;
    for (const Node* node : editor_.graph().nodes()) {
      if (!is_enter(*node) || editor_.frames().of(*node) != editor_.frames().of(write)) continue;
      const Fact& fact = facts_[node->input(0)];
      std::ranges::copy((fact.item ? *fact.item : fact).dims.value_or(Dims()), std::back_inserter(outer));
    }
    const auto& dims = facts_[write.input(2)].dims;
    return dims && std::ranges::all_of(
                       *dims, [&](const Dim& dim) { return dim.is_number() || std::ranges::count(outer, dim) > 0; });
  }

  std::string_view refusal_to_read(const Node& reader, const Node& writer) const {
    if (!comes_after(reader, writer)) return "it is read before it is wholly written";
    const bool is_gather = reader.op() == op::TensorArrayGatherV3;
    if (is_gather && !are_all_indices(reader)) return "only some of its elements are gathered";
    const auto counter = reader.op() == op::TensorArrayReadV3 ? as_counter(reader.input(1)) : std::nullopt;
    const bool reads_in_turn = counter && editor_.frames().of(*counter->merge) == editor_.frames().of(reader) &&
                               is_beside_array(*counter->initial.node);
    if (array_.flag("clear_after_read") && !is_beside_array(reader) && !reads_in_turn)
      return "an element may be read twice";
    if (writer.op() == op::TensorArrayScatterV3) return "";
    // Both kinds read an unwritten element as zeros, but an array does so only if it knows their shape.
    const bool has_one_shape = array_.flag("identical_element_shapes");
    const bool gives_zeros =
        (has_one_shape || array_.attr<Shape>("element_shape").is_fixed()) && reader.op() != op::TensorArrayConcatV3;
    if (!gives_zeros && !is_filled_to_the_end(writer)) return "an element may be read that was never written";
    return has_one_shape && !is_gather && !has_one_item_shape(writer) ? "it may refuse items of different shapes" : "";
  }

  /// As the list ops take a shape: -1 alone if its rank is unknown.
  Value shape_beside(const Node& node, const Shape& shape) const {
    return shape.dims ? editor_.beside(node).ints(*shape.dims) : editor_.beside(node).integer(-1);
  }

  void convert_reader(Node& reader, const Attrs& type) const {
    const Value list = flow_into(reader);
    if (reader.op() == op::TensorArrayReadV3) {
      editor_.become(reader, op::TensorListGetItem, {list, reader.input(1), shape_beside(reader, {})}, type);
    } else if (reader.op() == op::TensorArrayGatherV3) {
      editor_.become(reader, op::TensorListStack, {list, shape_beside(reader, reader.attr<Shape>("element_shape"))},
                     type);
    } else {
      Shape shape = reader.attr<Shape>("element_shape_except0");
      if (shape.dims) shape.dims->insert(shape.dims->begin(), -1);
      const Value no_lengths = editor_.beside(reader).constant(Tensor::vector(DType::I64, {}));
      editor_.become(reader, op::TensorListConcatV2, {list, shape_beside(reader, shape), no_lengths}, type);
    }
  }

  GraphEditor& editor_;
  const Facts& facts_;
  Node& array_;
  std::vector<Node*> writers_;
  std::vector<Node*> readers_;
  std::vector<Node*> measurers_;
  /// All of those three.
  absl::flat_hash_set<const Node*> ops_;
  /// The nodes that pass the flow on.
  std::vector<Node*> plumbing_;
};

}  // namespace

int raise_tensor_arrays(Graph& graph, const Facts& facts, Refusals& refusals) {
  GraphEditor editor(graph);
  // One array's size may be another's, so none is converted until all are judged.
  std::vector<ArrayRaiser> raisable;
  for (Node* node : graph.nodes()) {
    if (node->op() != op::TensorArrayV3 || node->output(0).uses().empty()) continue;
    ArrayRaiser raiser(editor, facts, *node);
    if (const std::string_view reason = raiser.refusal(); reason.empty()) {
      raisable.push_back(std::move(raiser));
    } else {
      refusals.push_back({node->name(), std::string(reason)});
    }
  }
  for (ArrayRaiser& raiser : raisable) raiser.convert();
  return static_cast<int>(raisable.size());
}

}  // namespace tfgraft
