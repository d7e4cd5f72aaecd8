#include "tfgraft/formats/method_structure.h"

#include <algorithm>
#include <cmath>

#include "schema.pb.h"
#include "tfgraft/formats/wire.h"
#include "tfgraft/support/json.h"

namespace tfgraft {
namespace {

using Structured = proto::StructuredValue;

/// Nothing unless it is None, a bool, a finite number or a string.
std::optional<Json> plain_value(const Structured& value) {
  if (value.has_none_value()) return Json();
  if (value.has_bool_value()) return Json(value.bool_value());
  if (value.has_int64_value()) return Json(value.int64_value());
  if (value.has_float64_value() && std::isfinite(value.float64_value())) return Json(value.float64_value());
  if (value.has_string_value()) return Json(value.string_value());
  return std::nullopt;
}

const auto& items_of(const Structured& value) {
  return (value.has_list_value() ? value.list_value() : value.tuple_value()).values();
}

/// Recurses no deeper than protobuf's parser has.
class StructureDescriber {
 public:
  Json describe(const Structured& value) {
    if (const std::optional<Json> plain = plain_value(value)) return {{"value", *plain}};
    if (value.has_tensor_spec_value()) {
      ++tensors;
      return {{"tensor", names_tensors ? value.tensor_spec_value().name() : ""}};
    }
    if (value.has_type_spec_value()) {
      tensors += value.type_spec_value().num_flat_components();
      return {{"components", value.type_spec_value().num_flat_components()}};
    }
    if (value.has_list_value() || value.has_tuple_value())
      return {{value.has_list_value() ? "list" : "tuple", describe_items(value)}};
    if (value.has_dict_value()) return {{"dict", describe_fields(value.dict_value())}};
    Json fields = Json::object();
    for (const auto& entry : value.named_tuple_value().values()) fields[entry.key()] = describe(entry.value());
    is_understood &= value.has_named_tuple_value();
    return {{"dict", fields}, {"named_tuple", value.named_tuple_value().name()}};
  }

  Json describe_items(const Structured& sequence) {
    Json items = Json::array();
    for (const Structured& item : items_of(sequence)) items.push_back(describe(item));
    return items;
  }

  /// TensorFlow flattens a dict in the order of its keys.
  Json describe_fields(const Structured::Dict& dict) {
    std::map<std::string, const Structured*> sorted;
    for (const auto& entry : dict.fields()) sorted[entry.key()] = &entry.value();
    Json fields = Json::object();
    for (const auto& [key, value] : sorted) fields[key] = describe(*value);
    return fields;
  }

  bool names_tensors = true;
  size_t tensors = 0;
  bool is_understood = true;
};

/// The parameters of the Python function, as `inspect.getfullargspec` gave them.
struct PythonParameters {
  explicit PythonParameters(const proto::FunctionSpec& spec) {
    std::map<std::string, Structured> parts;
    for (const auto& entry : spec.fullargspec().named_tuple_value().values()) parts[entry.key()] = entry.value();
    for (const Structured& name : items_of(parts["args"])) names.push_back(name.string_value());
    // The defaults are those of the last parameters.
    auto position = std::ssize(names) - items_of(parts["defaults"]).size();
    for (const Structured& value : items_of(parts["defaults"])) {
      if (position >= 0) add_default(names[position], value);
      ++position;
    }
    for (const auto& entry : parts["kwonlydefaults"].dict_value().fields()) add_default(entry.key(), entry.value());
    if (!names.empty() && (spec.is_method() || names.front() == "self")) names.erase(names.begin());
  }

  void add_default(const std::string& name, const Structured& value) {
    if (const std::optional<Json> plain = plain_value(value)) defaults[name] = *plain;
  }

  std::vector<std::string> names;
  Json defaults = Json::object();
};

}  // namespace

bool share_calls(const Overload& first, const Overload& second) {
  const auto may_be_equal = [](int64_t a, int64_t b) { return a < 0 || b < 0 || a == b; };
  const auto share_tensors = [&](const Parameter& a, const Parameter& b) {
    return a.dtype == b.dtype &&
           (!a.shape.dims || !b.shape.dims || std::ranges::equal(*a.shape.dims, *b.shape.dims, may_be_equal));
  };
  const auto nesting_of = [](const Overload& overload) {
    return StructureDescriber{.names_tensors = false}.describe(parse<Structured>(overload.argument_structure));
  };
  return std::ranges::equal(first.arguments, second.arguments, share_tensors) &&
         nesting_of(first) == nesting_of(second);
}

std::string describe_structure(const MethodPath& path, const SavedObject& method, const Overload& overload) {
  const auto both = parse<Structured>(overload.argument_structure);
  if (items_of(both).size() != 2) return "";
  StructureDescriber arguments;
  const Json positional = arguments.describe_items(items_of(both)[0]);
  const Json named = arguments.describe_fields(items_of(both)[1].dict_value());
  StructureDescriber results;
  const Json nested_results = results.describe(parse<Structured>(overload.result_structure));
  if (!arguments.is_understood || arguments.tensors != overload.arguments.size() || !results.is_understood ||
      results.tensors != overload.results.size())
    return "";

  const auto object = parse<proto::SavedObject>(method.encoding);
  PythonParameters parameters(object.has_function() ? object.function().function_spec()
                                                    : object.bare_concrete_function().function_spec());
  // What *args took goes by the name of its tensor.
  for (size_t i = parameters.names.size(); i < positional.size(); ++i)
    parameters.names.push_back(positional[i].value("tensor", ""));
  parameters.names.resize(positional.size());
  return to_json_text({{"path", path.names},
                       {"overload", overload.position},
                       {"positional", positional},
                       {"named", named},
                       {"names", parameters.names},
                       {"defaults", parameters.defaults},
                       {"results", nested_results}});
}

}  // namespace tfgraft
