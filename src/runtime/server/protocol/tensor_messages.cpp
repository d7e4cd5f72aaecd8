#include <algorithm>

#include "runtime/server/protocol/messages.h"

namespace tfgraft::server {
namespace {

/// Calls `visit(field, Element())` with the field that holds numbers of this type, and the type of one in memory. A
/// complex number is two of those.
void visit_number_field(DType type, proto::TensorProto& message, const auto& visit) {
  switch (type) {
    case DType::Float32: return visit(*message.mutable_float_val(), float());
    case DType::Float64: return visit(*message.mutable_double_val(), double());
    case DType::Complex64: return visit(*message.mutable_scomplex_val(), float());
    case DType::Complex128: return visit(*message.mutable_dcomplex_val(), double());
    case DType::Float16:
    case DType::BFloat16: return visit(*message.mutable_half_val(), uint16_t());
    case DType::Bool: return visit(*message.mutable_bool_val(), uint8_t());
    case DType::Int8:  // NOLINT(bugprone-branch-clone): the types differ.
    case DType::QInt8: return visit(*message.mutable_int_val(), int8_t());
    case DType::UInt8:
    case DType::QUInt8: return visit(*message.mutable_int_val(), uint8_t());
    case DType::Int16:
    case DType::QInt16: return visit(*message.mutable_int_val(), int16_t());
    case DType::UInt16:
    case DType::QUInt16: return visit(*message.mutable_int_val(), uint16_t());
    case DType::UInt32: return visit(*message.mutable_uint32_val(), uint32_t());
    case DType::Int64: return visit(*message.mutable_int64_val(), int64_t());
    case DType::UInt64: return visit(*message.mutable_uint64_val(), uint64_t());
    default: return visit(*message.mutable_int_val(), int32_t());
  }
}

/// The sizes other than 0 are limited too, so that no product of some of them overflows.
Sizes checked_sizes(const proto::TensorShapeProto& shape, std::string_view key) {
  constexpr int kMostAxes = 64;
  constexpr int64_t kMostElements = int64_t{1} << 32;
  if (shape.unknown_rank() || shape.dim_size() > kMostAxes)
    reject("'{}' must have a rank of at most {}", key, kMostAxes);
  Sizes sizes;
  int64_t product = 1;
  for (const proto::TensorShapeProto::Dim& dim : shape.dim()) {
    if (dim.size() < 0 || dim.size() > kMostElements / product)
      reject("'{}' has a size that is negative or too large", key);
    product *= std::max<int64_t>(dim.size(), 1);
    sizes.push_back(dim.size());
  }
  return sizes;
}

void spend(int64_t missing, size_t bytes_each, std::string_view key, int64_t& spare_bytes) {
  if (missing < 0) reject("'{}' has more values than its shape holds", key);
  if (missing > spare_bytes / static_cast<int64_t>(bytes_each))
    reject("with the last value of '{}' repeated, the request is past the limit of {} MiB", key,
           kMostExpandedBytes >> 20);
  spare_bytes -= missing * static_cast<int64_t>(bytes_each);
}

void take_strings(proto::TensorProto& message, std::string_view key, int64_t& spare_bytes, Tensor& tensor) {
  if (!message.tensor_content().empty()) reject("the strings of '{}' must be in string_val", key);
  for (std::string& each : *message.mutable_string_val()) tensor.strings.push_back(std::move(each));
  const std::string last = tensor.strings.empty() ? "" : tensor.strings.back();
  spend(tensor.count() - std::ssize(tensor.strings), sizeof(std::string) + last.size(), key, spare_bytes);
  tensor.strings.resize(tensor.count(), last);
}

void take_numbers(proto::TensorProto& message, std::string_view key, int64_t& spare_bytes, Tensor& tensor) {
  visit_number_field(tensor.type, message, [&]<class Element>(const auto& field, Element) {
    tensor.bytes.resize(field.size() * sizeof(Element));
    std::ranges::transform(field, reinterpret_cast<Element*>(tensor.bytes.data()),
                           [](auto value) { return static_cast<Element>(value); });
  });
  const size_t width = width_of(tensor.type);
  if (tensor.bytes.size() % width != 0) reject("'{}' has half of a complex number", key);
  const int64_t missing = tensor.count() - static_cast<int64_t>(tensor.bytes.size() / width);
  spend(missing, width, key, spare_bytes);
  const std::string last =
      tensor.bytes.empty() ? std::string(width, '\0') : tensor.bytes.substr(tensor.bytes.size() - width);
  tensor.bytes.reserve(tensor.count() * width);
  for (int64_t i = 0; i < missing; ++i) tensor.bytes += last;
}

void take_content(proto::TensorProto& message, std::string_view key, Tensor& tensor) {
  tensor.bytes = std::move(*message.mutable_tensor_content());
  const size_t needed = tensor.count() * width_of(tensor.type);
  if (tensor.bytes.size() != needed)
    reject("'{}' has {} bytes, and its shape needs {}", key, tensor.bytes.size(), needed);
  if (tensor.type == DType::Bool) std::ranges::replace_if(tensor.bytes, [](char byte) { return byte != 0; }, '\1');
}

}  // namespace

Tensor take_tensor(proto::TensorProto& message, std::string_view key, int64_t& spare_bytes) {
  const auto type = static_cast<DType>(message.dtype());
  if (static_cast<int>(type) != message.dtype() || (type != DType::String && width_of(type) == 0))
    reject("'{}' has the dtype {}, which cannot be fed", key, static_cast<int>(message.dtype()));
  Tensor tensor{type, checked_sizes(message.tensor_shape(), key)};
  if (type == DType::String) {
    take_strings(message, key, spare_bytes, tensor);
  } else if (message.tensor_content().empty()) {
    take_numbers(message, key, spare_bytes, tensor);
  } else {
    take_content(message, key, tensor);
  }
  return tensor;
}

void write_tensor(Tensor tensor, bool as_content, proto::TensorProto& message) {
  constexpr size_t kLargestMessage = (size_t{1} << 31) - 1;
  if (tensor.bytes.size() > kLargestMessage)
    refuse(Code::ResourceExhausted, "an output is past protobuf's limit of 2 GiB");
  message.set_dtype(static_cast<proto::DataType>(tensor.type));
  proto::TensorShapeProto& shape = *message.mutable_tensor_shape();
  for (const int64_t size : tensor.sizes) shape.add_dim()->set_size(size);
  if (tensor.type == DType::String) {
    for (std::string& each : tensor.strings) message.add_string_val(std::move(each));
  } else if (as_content) {
    message.set_tensor_content(std::move(tensor.bytes));
  } else {
    visit_number_field(tensor.type, message, [&]<class Element>(auto& field, Element) {
      const auto* first = reinterpret_cast<const Element*>(tensor.bytes.data());
      field.Add(first, first + (tensor.bytes.size() / sizeof(Element)));
    });
  }
}

}  // namespace tfgraft::server
