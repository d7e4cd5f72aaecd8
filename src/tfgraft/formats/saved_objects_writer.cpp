#include <algorithm>

#include "tfgraft/formats/attr_codec.h"
#include "tfgraft/formats/saved_objects.h"
#include "tfgraft/formats/wire.h"

namespace tfgraft {
namespace {

using StructureEntries = google::protobuf::RepeatedPtrField<proto::StructuredValue::Entry>;

proto::StructuredValue& add_field(StructureEntries& entries, const std::string& key) {
  auto& entry = *entries.Add();
  entry.set_key(key);
  return *entry.mutable_value();
}

/// None, one nameless tensor, or a dict of tensors.
void describe_parameters(const std::vector<Parameter>& parameters, proto::StructuredValue& out) {
  if (parameters.empty()) out.mutable_none_value();
  for (const Parameter& parameter : parameters) {
    auto& value = parameter.name.empty() ? out : add_field(*out.mutable_dict_value()->mutable_fields(), parameter.name);
    value.mutable_tensor_spec_value()->set_dtype(encode(parameter.dtype));
    encode(parameter.shape, *value.mutable_tensor_spec_value()->mutable_shape());
  }
}

/// For a method of our own, which takes nothing or one dict.
void describe_own_method(const Overload& overload, proto::FunctionSpec& spec,
                         proto::SavedObjectGraph::Function& trace) {
  auto& tuple = *spec.mutable_fullargspec()->mutable_named_tuple_value();
  tuple.set_name("FullArgSpec");
  auto& names = *add_field(*tuple.mutable_values(), "args").mutable_list_value();
  for (const char* key : {"varargs", "varkw", "defaults"}) add_field(*tuple.mutable_values(), key).mutable_none_value();
  add_field(*tuple.mutable_values(), "kwonlyargs").mutable_list_value();
  add_field(*tuple.mutable_values(), "kwonlydefaults").mutable_none_value();
  add_field(*tuple.mutable_values(), "annotations").mutable_dict_value();
  spec.mutable_input_signature()->mutable_none_value();

  auto& pair = *trace.mutable_canonicalized_input_signature()->mutable_tuple_value();
  auto& positional = *pair.add_values()->mutable_tuple_value();
  pair.add_values()->mutable_dict_value();
  if (!overload.arguments.empty()) {
    names.add_values()->set_string_value("tensors");
    describe_parameters(overload.arguments, *positional.add_values());
  }
  describe_parameters(overload.results, *trace.mutable_output_signature());
}

/// A signature takes its inputs by keyword. Some may be gone now, or have fixed shapes.
void match_keywords(const std::vector<Parameter>& arguments, proto::SavedObject::BareFunction& bare,
                    proto::StructuredValue& structure) {
  if (structure.tuple_value().values_size() != 2) return;
  StructureEntries& fields =
      *structure.mutable_tuple_value()->mutable_values(1)->mutable_dict_value()->mutable_fields();
  StructureEntries kept;
  for (auto& field : fields) {
    const auto argument = std::ranges::find_if(arguments, [&](const Parameter& each) {
      return each.name == field.key() || each.name == field.value().tensor_spec_value().name();
    });
    if (argument == arguments.end()) continue;
    proto::TensorShape& shape = *field.mutable_value()->mutable_tensor_spec_value()->mutable_shape();
    shape.Clear();
    encode(argument->shape, shape);
    kept.Add(std::move(field));
  }
  fields.Swap(&kept);
  if (bare.argument_keywords_size() == std::ssize(arguments)) return;
  bare.clear_function_spec();
  bare.clear_argument_keywords();
  for (const Parameter& argument : arguments) bare.add_argument_keywords(argument.name);
  bare.set_allowed_positional_arguments(arguments.size() == 1 ? 1 : 0);
}

/// What a method is to its owner, where that changes how it is encoded.
enum class MethodRole : uint8_t { Ordinary, ChangedSignature, Saver };

/// Python can save a resource again only if its saver is a bare function, with no overloads to choose from.
proto::FunctionSpec& begin_own_method(const Overload& overload, MethodRole role, proto::SavedObject& node) {
  if (role != MethodRole::Saver) return *node.mutable_function()->mutable_function_spec();
  auto& bare = *node.mutable_bare_concrete_function();
  for (const Parameter& argument : overload.arguments) bare.add_argument_keywords(argument.name);
  bare.set_allowed_positional_arguments(bare.argument_keywords_size());
  return *bare.mutable_function_spec();
}

void encode_method(const SavedObject& method, MethodRole role, proto::SavedObject& node,
                   proto::SavedObjectGraph& graph) {
  for (const Overload& overload : method.overloads) {
    auto& entry = *graph.add_concrete_functions();
    entry.set_key(overload.function);
    proto::SavedObjectGraph::Function& trace = *entry.mutable_value();
    trace.mutable_bound_inputs()->Add(overload.captures.begin(), overload.captures.end());
    parse_into(*trace.mutable_canonicalized_input_signature(), overload.argument_structure);
    parse_into(*trace.mutable_output_signature(), overload.result_structure);
    if (method.encoding.empty()) describe_own_method(overload, begin_own_method(overload, role, node), trace);
    if (node.has_function()) {
      node.mutable_function()->add_concrete_functions(overload.function);
      // What XLA must compile is marked inside the function, and the rest may be ops that XLA does not know.
      node.mutable_function()->mutable_function_spec()->clear_jit_compile();
      continue;
    }
    auto& bare = *node.mutable_bare_concrete_function();
    bare.set_concrete_function_name(overload.function);
    if (role == MethodRole::ChangedSignature)
      match_keywords(overload.arguments, bare, *trace.mutable_canonicalized_input_signature());
  }
}

const char* identifier_of(SavedObject::Kind kind) {
  switch (kind) {
    case SavedObject::Kind::List: return "trackable_list_wrapper";
    case SavedObject::Kind::Dict: return "trackable_dict_wrapper";
    case SavedObject::Kind::Signatures: return "signature_map";
    default: return "_generic_user_object";
  }
}

void encode_kind(const SavedObject& object, const Package& package, proto::SavedObject& node) {
  switch (object.kind) {
    case SavedObject::Kind::Method: break;
    case SavedObject::Kind::Variable:
      node.mutable_variable()->set_name(object.name);
      node.mutable_variable()->set_dtype(encode(object.dtype));
      encode(object.shape, *node.mutable_variable()->mutable_shape());
      break;
    case SavedObject::Kind::Constant: node.mutable_constant()->set_operation(object.name); break;
    case SavedObject::Kind::Asset:
      node.mutable_asset()->set_asset_file_def_index(
          static_cast<int>(std::ranges::find(package.assets, object.name, &Asset::tensor) - package.assets.begin()));
      break;
    case SavedObject::Kind::Resource:
      node.mutable_resource();
      if (object.child(kSaveResource) >= 0) {
        auto& entry = *node.add_saveable_objects();
        entry.set_key(".TENSORS");
        auto& saveable = *entry.mutable_value();
        saveable.set_save_function(object.child(kSaveResource));
        saveable.set_restore_function(object.child(kRestoreResource));
      }
      break;
    default:
      node.mutable_user_object()->set_identifier(identifier_of(object.kind));
      node.mutable_user_object()->mutable_version()->set_producer(1);
      node.mutable_user_object()->mutable_version()->set_min_consumer(1);
  }
}

bool is_saver(const SavedObject& owner, const std::string& child) {
  return owner.kind == SavedObject::Kind::Resource && (child == kSaveResource || child == kRestoreResource);
}

void encode_children(const SavedObject& object, google::protobuf::RepeatedPtrField<proto::ObjectReference>& out) {
  for (const auto& [name, child] : object.children) {
    if (is_saver(object, name)) continue;
    auto& reference = *out.Add();
    reference.set_local_name(name);
    reference.set_node_id(child);
  }
}

}  // namespace

std::string encode_object_graph(const Package& package) {
  const SavedObjects& objects = package.written_objects;
  std::vector<MethodRole> roles(objects.size(), MethodRole::Ordinary);
  for (const MethodPath& path : methods_of(objects)) {
    if (path.is_signature() && package.interface_changed) roles[path.method] = MethodRole::ChangedSignature;
  }
  for (const SavedObject& object : objects) {
    for (const auto& [name, child] : object.children) {
      if (is_saver(object, name)) roles[child] = MethodRole::Saver;
    }
  }
  proto::SavedObjectGraph graph;
  for (size_t i = 0; i < objects.size(); ++i) {
    proto::SavedObject& node = *graph.add_nodes();
    parse_into(node, objects[i].encoding);
    encode_children(objects[i], *node.mutable_children());
    encode_kind(objects[i], package, node);
    encode_method(objects[i], roles[i], node, graph);
  }
  return graph.SerializeAsString();
}

Tensor encode_checkpoint_objects(const Package& package) {
  proto::CheckpointObjectGraph graph;
  for (const SavedObject& object : package.written_objects) {
    auto& node = *graph.add_nodes();
    if (object.kind != SavedObject::Kind::Method) encode_children(object, *node.mutable_children());
    for (const std::string& key : object.checkpoint_keys) {
      auto& attribute = *node.add_attributes();
      attribute.set_name(key.substr(key.rfind(kAttributeMarker) + kAttributeMarker.size()));
      attribute.set_checkpoint_key(key);
    }
  }
  return Tensor::from_strings({}, {graph.SerializeAsString()});
}

}  // namespace tfgraft
