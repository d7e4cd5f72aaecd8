#include <algorithm>
#include <set>

#include "tfgraft/formats/attr_codec.h"
#include "tfgraft/formats/graph_def.h"
#include "tfgraft/formats/wire.h"
#include "tfgraft/ir/traversal.h"
#include "tfgraft/ops/signature.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

constexpr std::string_view kColocationPrefix = "loc:@";

void require_room(size_t bytes) {
  if (bytes > std::numeric_limits<int32_t>::max()) {
    throw BadInput(
        "the graph would pass protobuf's limit of 2 GiB; give --format savedmodel, which keeps weights in a "
        "checkpoint");
  }
}

/// Colocation with a node that is gone would make TensorFlow refuse the graph.
Attr::List surviving_colocations(const Graph& graph, const Attr& groups) {
  Attr::List kept;
  for (const Attr& group : groups.items()) {
    const auto* text = group.get_if<std::string>();
    if (text && (!text->starts_with(kColocationPrefix) || graph.find(text->substr(kColocationPrefix.size()))))
      kept.push_back(group);
  }
  return kept;
}

void spell_in_graph(Value value, std::string& out) {
  out = value.node->name();
  if (value.index != 0) out += ':' + std::to_string(value.index);
}

void spell_in_body(Value value, std::string& out) {
  out = value.node->name();
  if (value.node->op() == op::Arg) return;
  int index = value.index;
  for (const Argument& output : signature_of(*value.node)->outputs) {
    if (index < output.count(*value.node)) {
      out += fmt::format(":{}:{}", output.name, index);
      return;
    }
    index -= output.count(*value.node);
  }
}

void encode_node(const Graph& graph, const Node& node, DefaultAttrs defaults, void (*spell)(Value, std::string&),
                 proto::NodeDef& out) {
  out.Clear();
  if (!node.foreign_fields.empty()) parse_into(out, node.foreign_fields);
  out.set_name(node.name());
  out.set_op(node.op().str());
  if (!node.device.empty()) out.set_device(node.device.str());
  for (const Value input : node.inputs()) spell(input, *out.add_input());
  for (const Node* control : node.controls()) out.add_input('^' + control->name());
  std::sort(out.mutable_input()->begin() + node.num_inputs(), out.mutable_input()->end());

  const OpSignature* signature = defaults == DefaultAttrs::Omit ? find_signature(node.op()) : nullptr;
  for (const NamedAttr& attr : node.attrs) {
    if (attr.name == "_class") {
      const Attr::List groups = surviving_colocations(graph, attr.value);
      if (!groups.empty()) encode({attr.name, groups}, *out.add_attr());
      continue;
    }
    // Tools that read graphs expect to find the types and shapes where they were. But a server refuses an attr that
    // is later than itself, so none is added.
    const bool is_expected = attr.value.is_in_source() && (attr.value.get_if<DType>() || attr.value.get_if<Shape>());
    const bool omittable = signature && !is_expected;
    const Attr* usual = omittable ? signature->defaults.find(attr.name.str()) : nullptr;
    if (!usual || *usual != attr.value) encode(attr, *out.add_attr());
  }
}

/// TensorFlow's runtime reads what a variable holds from these attrs, but Python reads it from the signature.
void describe_handle(const Node& argument, proto::OpDef::ArgDef& out) {
  if (!argument.attrs.find("_handle_dtypes") || !argument.attrs.find("_handle_shapes")) return;
  const std::vector<DType> dtypes = argument.list<DType>("_handle_dtypes");
  const std::vector<Shape> shapes = argument.list<Shape>("_handle_shapes");
  for (size_t i = 0; i < std::min(dtypes.size(), shapes.size()); ++i) {
    auto& data = *out.add_handle_data();
    data.set_dtype(encode(dtypes[i]));
    encode(shapes[i], *data.mutable_shape());
  }
}

void encode_definition(const std::string& name, const Function& function, DefaultAttrs defaults,
                       proto::FunctionDef& out) {
  if (!function.verbatim.empty()) return parse_into(out, function.verbatim);
  proto::OpDef& signature = *out.mutable_signature();
  signature.set_name(name);
  signature.set_is_stateful(function.stateful);
  encode(function.attrs, *out.mutable_attr());
  std::set<std::string> taken;
  for (const Node* argument : function.arguments) {
    if (!argument->attrs.empty()) {
      auto& entry = *out.add_arg_attr();
      entry.set_key(signature.input_arg_size());
      encode(argument->attrs, *entry.mutable_value()->mutable_attr());
    }
    auto& def = *signature.add_input_arg();
    def.set_name(*taken.insert(argument->name()).first);
    def.set_type(encode(argument->output().dtype()));
    describe_handle(*argument, def);
  }
  for (const Node* result : function.results) {
    std::string result_name = result->text("name");
    while (!taken.insert(result_name).second) result_name += "_0";
    auto& def = *signature.add_output_arg();
    def.set_name(result_name);
    def.set_type(encode(result->attr<DType>("T")));
    auto& entry = *out.add_ret();
    entry.set_key(result_name);
    spell_in_body(result->input(0), *entry.mutable_value());
  }
  for (const Node* node : topological_order(function.body)) {
    if (is_function_boundary(*node)) continue;
    encode_node(function.body, *node, defaults, spell_in_body, *out.add_node_def());
    if (!function.effects->has_control(*node)) continue;
    signature.add_control_output(node->name());
    auto& entry = *out.add_control_ret();
    entry.set_key(node->name());
    entry.set_value(node->name());
  }
}

}  // namespace

std::string encode_function(const Function& function) {
  proto::FunctionDef def;
  encode_definition("", function, DefaultAttrs::Omit, def);
  return def.SerializeAsString();
}

std::string encode_graph_def(const Model& model, DefaultAttrs defaults) {
  const std::vector<Node*> nodes = topological_order(model.graph);
  constexpr size_t kTypicalNodeBytes = 96;
  size_t weights = 0;
  for (const Node* node : nodes) {
    const Attr* value = node->attrs.find("value");
    if (value && value->get_if<Tensor>()) weights += value->get_if<Tensor>()->stored_size();
  }
  require_room(weights);
  std::string encoded;
  encoded.reserve(weights + (nodes.size() * kTypicalNodeBytes));
  proto::NodeDef def;
  for (const Node* node : nodes) {
    encode_node(model.graph, *node, defaults, spell_in_graph, def);
    append_field(encoded, proto::GraphDef::kNodeFieldNumber, def);
  }

  auto rest = parse<proto::GraphDef>(model.foreign_fields);
  for (const std::string& name : model.reachable_functions()) {
    encode_definition(name, *model.find_function(name), defaults, *rest.mutable_library()->add_function());
    if (const auto gradient = model.gradients.find(name); gradient != model.gradients.end()) {
      auto& entry = *rest.mutable_library()->add_gradient();
      entry.set_function_name(name);
      entry.set_gradient_func(gradient->second);
    }
  }
  rest.mutable_versions()->set_producer(model.producer);
  rest.mutable_versions()->set_min_consumer(model.min_consumer);
  require_room(encoded.size() + rest.ByteSizeLong());
  rest.AppendToString(&encoded);
  return encoded;
}

}  // namespace tfgraft
