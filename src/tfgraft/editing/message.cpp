#include "tfgraft/editing/message.h"

#include "program/stored_form.h"
#include "tfgraft/support/error.h"

namespace tfgraft {

std::optional<std::string> Message::receive(std::FILE* stream) {
  uint64_t length = 0;
  if (std::fread(&length, sizeof length, 1, stream) != 1) return std::nullopt;
  std::string bytes(length, '\0');
  if (std::fread(bytes.data(), 1, length, stream) != length) return std::nullopt;
  return bytes;
}

Message Message::parse(std::string_view bytes) {
  const std::vector<std::string_view> sections = stored_form::unpack(bytes);
  Message message;
  message.json = Json::parse(sections.at(0));
  message.blobs_.assign(sections.begin() + 1, sections.end());
  return message;
}

void Message::send(std::FILE* stream) const {
  const std::string text = to_json_text(json);
  std::vector<std::string_view> sections{text};
  sections.insert(sections.end(), blobs_.begin(), blobs_.end());
  const std::string bytes = stored_form::pack(sections);
  const uint64_t length = bytes.size();
  std::fwrite(&length, sizeof length, 1, stream);
  std::fwrite(bytes.data(), 1, length, stream);
  std::fflush(stream);
}

size_t Message::add_blob(std::string bytes) {
  blobs_.push_back(std::move(bytes));
  return blobs_.size() - 1;
}

Shape shape_from(const Json& description) { return description.is_null() ? Shape() : Shape{description.get<Ints>()}; }

Tensor Message::tensor_from(const Json& description) const {
  const DType dtype = description.at("dtype");
  const std::string& bytes = blobs_.at(description.at("blob"));
  if (dtype != DType::String) return Tensor::from_bytes(dtype, description.at("dims"), bytes);
  const std::vector<std::string_view> strings = stored_form::unpack(bytes);
  return Tensor::from_strings(description.at("dims"), {strings.begin(), strings.end()});
}

Json Message::describe(const Tensor& tensor) {
  const bool has_strings = tensor.dtype() == DType::String && !tensor.is_opaque();
  if (!has_strings && !tensor.is_plain()) throw BadInput("a {} tensor cannot be read", long_name(tensor.dtype()));
  std::vector<std::string_view> strings;
  for (int64_t i = 0; has_strings && i < tensor.size(); ++i) strings.push_back(tensor.string_at(i));
  const size_t blob = add_blob(has_strings ? stored_form::pack(strings) : std::string(tensor.bytes()));
  return {{"dtype", tensor.dtype()}, {"dims", tensor.dims()}, {"blob", blob}};
}

Attr Message::attr_from(const Json& description) const {
  const std::string kind = description.at(0);
  const Json& value = description.at(1);
  if (kind == "bool") return value.get<bool>();
  if (kind == "int") return value.get<int64_t>();
  if (kind == "float") return std::strtof(value.get<std::string>().c_str(), nullptr);
  if (kind == "string") return blobs_.at(value);
  if (kind == "type") return value.get<DType>();
  if (kind == "shape") return shape_from(value);
  if (kind == "tensor") return tensor_from(value);
  if (kind != "list") throw BadInput("an attr of the kind '{}' cannot be set", kind);
  Attr::List items;
  for (const Json& item : value) items.push_back(attr_from(item));
  return items;
}

Attrs Message::attrs_from(const Json& description) const {
  Attrs attrs;
  for (const auto& [name, attr] : description.items()) attrs.set(name, attr_from(attr));
  return attrs;
}

Json Message::describe(const Attr& attr) {
  const auto tagged = [](const char* kind, Json value) { return Json::array({kind, std::move(value)}); };
  if (const auto* flag = attr.get_if<bool>()) return tagged("bool", *flag);
  if (const auto* integer = attr.get_if<int64_t>()) return tagged("int", *integer);
  if (const auto* number = attr.get_if<float>()) return tagged("float", fmt::format("{}", *number));
  if (const auto* text = attr.get_if<std::string>()) return tagged("string", add_blob(*text));
  if (const auto* type = attr.get_if<DType>()) return tagged("type", *type);
  if (const auto* shape = attr.get_if<Shape>()) return tagged("shape", shape->dims ? Json(*shape->dims) : Json());
  if (const auto* function = attr.get_if<FunctionRef>()) return tagged("func", function->name);
  if (const auto* tensor = attr.get_if<Tensor>(); tensor && !tensor->is_opaque())
    return tagged("tensor", describe(*tensor));
  if (!attr.get_if<Attr::List>()) return tagged("opaque", nullptr);
  Json items = Json::array();
  for (const Attr& item : attr.items()) items.push_back(describe(item));
  return tagged("list", std::move(items));
}

}  // namespace tfgraft
