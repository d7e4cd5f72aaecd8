#include "runtime/server/rest/requests.h"

#include <absl/strings/escaping.h>

#include <protozero/pbf_writer.hpp>
#include <utility>

#include "runtime/buffer.h"
#include "runtime/server/rest/json_types.h"

namespace tfgraft::server {
namespace {

using Kind = JsonValue::Kind;

/// {"b64": "aGk="} stands for a string.
bool is_base64(const JsonValue& value) {
  const JsonValue* encoded = value.size == 1 ? value.find("b64") : nullptr;
  return encoded && encoded->kind == Kind::String;
}

bool is_string(const JsonValue& value) { return value.kind == Kind::String || is_base64(value); }
bool has_keys(const JsonValue& value) { return value.is_object() && !is_base64(value); }

std::string string_in(const JsonValue& value) {
  if (value.kind == Kind::String) return std::string(value.text());
  const std::string_view encoded = value.find("b64")->text();
  std::string bytes;
  if (!absl::Base64Unescape({encoded.data(), encoded.size()}, &bytes)) reject("the value of a \"b64\" is not base64");
  return bytes;
}

/// Nothing if the value is of another kind, or out of the type's range.
template <class Element>
std::optional<Element> element_in(const JsonValue& value) {
  if constexpr (std::is_same_v<Element, std::string>) {
    if (is_string(value)) return string_in(value);
  } else if constexpr (std::is_same_v<Element, bool>) {
    if (value.kind == Kind::Bool) return value.truth;
  } else if constexpr (std::is_floating_point_v<Element>) {
    if (value.kind == Kind::Real) return static_cast<Element>(value.real);
    if (value.kind == Kind::Integer) return static_cast<Element>(value.integer);
    if (value.kind == Kind::Unsigned) return static_cast<Element>(value.large);
  } else {
    if (value.kind == Kind::Integer && std::in_range<Element>(value.integer))
      return static_cast<Element>(value.integer);
    if (value.kind == Kind::Unsigned && std::in_range<Element>(value.large)) return static_cast<Element>(value.large);
  }
  return std::nullopt;
}

/// Fills a tensor from nested lists. The first item at each depth sets the shape.
class TensorReader {
 public:
  /// `outer` are the sizes of the lists around `first`.
  TensorReader(const Port& port, Sizes outer, const JsonValue& first)
      : key_(port.key), first_axis_(outer.size()), tensor_{port.type, std::move(outer)} {
    for (const JsonValue* value = &first; value->is_list(); value = &*value->begin()) {
      tensor_.sizes.push_back(value->size);
      if (value->size == 0) break;
    }
  }

  void add(const JsonValue& value) {
    visit_json_type(tensor_.type, key_, [&]<class Element>() { add_part<Element>(value, first_axis_); });
  }

  const std::string& key() const { return key_; }
  Tensor take() { return std::move(tensor_); }

 private:
  template <class Element>
  void add_part(const JsonValue& value, size_t axis) {
    const bool is_element = axis == tensor_.sizes.size();
    if (is_element == value.is_list() || (!is_element && value.size != tensor_.sizes[axis]))
      reject("the input '{}' is ragged: it starts with the shape {}", key_, runtime::describe(tensor_.sizes));
    if (!is_element) {
      for (const JsonValue& item : value) add_part<Element>(item, axis + 1);
      return;
    }
    std::optional<Element> element = element_in<Element>(value);
    if (!element) reject("the input '{}' has {} that is no {}", key_, value.describe(), name_of(tensor_.type));
    if constexpr (std::is_same_v<Element, std::string>) {
      tensor_.strings.push_back(std::move(*element));
    } else {
      tensor_.push(*element);
    }
  }

  std::string key_;
  size_t first_axis_;
  Tensor tensor_;
};

const Port& only_input(const Signature& signature) {
  if (signature.inputs.size() != 1)
    reject("the signature has {} inputs, so the request must give each by its key", signature.inputs.size());
  return input_named(signature, signature.inputs.front().key);
}

NamedTensors read_rows(const JsonValue& rows, const Signature& signature) {
  if (!rows.is_list() || rows.size == 0) reject("\"instances\" must be a list that is not empty");
  const JsonValue& first = *rows.begin();
  const Sizes outer{rows.size};
  std::vector<TensorReader> readers;
  if (has_keys(first)) {
    for (const JsonValue& key : first) {
      if (first.find(key.text()) != &key.value()) reject("an instance has the key '{}' twice", key.text());
      readers.emplace_back(input_named(signature, key.text()), outer, key.value());
    }
  } else {
    readers.emplace_back(only_input(signature), outer, first);
  }
  for (const JsonValue& row : rows) {
    if (has_keys(row) != has_keys(first) || (has_keys(row) && row.size != first.size))
      reject("every instance must have the same keys, or none");
    for (TensorReader& reader : readers) {
      const JsonValue* value = has_keys(row) ? row.find(reader.key()) : &row;
      if (!value) reject("an instance lacks the input '{}'", reader.key());
      reader.add(*value);
    }
  }
  NamedTensors inputs;
  for (TensorReader& reader : readers) inputs[reader.key()] = reader.take();
  return inputs;
}

NamedTensors read_columns(const JsonValue& columns, const Signature& signature) {
  NamedTensors inputs;
  const auto read = [&](const Port& port, const JsonValue& value) {
    TensorReader reader(port, {}, value);
    reader.add(value);
    inputs[port.key] = reader.take();
  };
  if (!has_keys(columns)) read(only_input(signature), columns);
  for (const Port& port : signature.inputs) {
    const JsonValue* value = has_keys(columns) ? columns.find(port.key) : nullptr;
    if (value) read(input_named(signature, port.key), *value);
  }
  return inputs;
}

// Field numbers of tf.train.Example and its parts.
enum ExampleField : uint8_t { kFeatures = 1, kFeatureEntry = 1, kEntryKey = 1, kEntryValue = 2, kListValue = 1 };
enum FeatureField : uint8_t { kBytesList = 1, kFloatList = 2, kInt64List = 3 };

/// A feature's spelling gives its type.
FeatureField feature_field_of(const JsonValue& value, std::string_view name) {
  if (is_string(value)) return kBytesList;
  if (value.kind == Kind::Real) return kFloatList;
  if (value.kind == Kind::Integer || value.kind == Kind::Bool) return kInt64List;
  reject("the feature '{}' has {} that is no int64, float or string", name, value.describe());
}

void write_feature(protozero::pbf_writer& entry, std::string_view name, const JsonValue& given) {
  std::vector<const JsonValue*> values;
  if (!given.is_list()) values.push_back(&given);
  for (auto item = given.begin(); given.is_list() && item != given.end(); ++item) values.push_back(&*item);
  if (values.empty()) return;
  const FeatureField field = feature_field_of(*values.front(), name);
  std::vector<float> floats;
  std::vector<int64_t> integers;
  protozero::pbf_writer feature(entry, kEntryValue);
  protozero::pbf_writer list(feature, field);
  for (const JsonValue* value : values) {
    if (feature_field_of(*value, name) != field) reject("the feature '{}' mixes values of different types", name);
    if (field == kBytesList) list.add_bytes(kListValue, string_in(*value));
    if (field == kFloatList) floats.push_back(static_cast<float>(value->real));
    if (field == kInt64List) integers.push_back(value->kind == Kind::Bool ? int64_t{value->truth} : value->integer);
  }
  list.add_packed_float(kListValue, floats.begin(), floats.end());
  list.add_packed_int64(kListValue, integers.begin(), integers.end());
}

std::string encode_example(const JsonValue& given) {
  if (!given.is_object()) reject("an example or a context must be an object, and not {}", given.describe());
  std::string encoded;
  protozero::pbf_writer example(encoded);
  protozero::pbf_writer features(example, kFeatures);
  for (const JsonValue& key : given) {
    protozero::pbf_writer entry(features, kFeatureEntry);
    entry.add_string(kEntryKey, key.characters, key.size);
    write_feature(entry, key.text(), key.value());
  }
  features.commit();
  return encoded;
}

}  // namespace

std::string_view signature_name_in(const JsonValue& body) {
  if (!body.is_object()) reject("the body must be an object, and not {}", body.describe());
  const JsonValue* name = body.find("signature_name");
  if (name && name->kind != Kind::String) reject("\"signature_name\" must be a string");
  return name ? name->text() : "";
}

Layout layout_of(const JsonValue& body) {
  const bool has_rows = body.find("instances") != nullptr;
  if (has_rows == (body.find("inputs") != nullptr)) reject("the body must have either \"instances\" or \"inputs\"");
  return has_rows ? Layout::Rows : Layout::Columns;
}

NamedTensors inputs_in(const JsonValue& body, const Signature& signature) {
  return layout_of(body) == Layout::Rows ? read_rows(*body.find("instances"), signature)
                                         : read_columns(*body.find("inputs"), signature);
}

Examples examples_in(const JsonValue& body) {
  const JsonValue* list = body.find("examples");
  if (!list || !list->is_list()) reject("the body must have a list of \"examples\"");
  Examples examples;
  if (const JsonValue* context = body.find("context")) examples.context = encode_example(*context);
  for (const JsonValue& example : *list) examples.list.push_back(encode_example(example));
  return examples;
}

}  // namespace tfgraft::server
