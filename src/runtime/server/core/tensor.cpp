#include "runtime/server/core/tensor.h"

#include "runtime/buffer.h"

namespace tfgraft::server {
namespace {

struct DTypeInfo {
  const char* name = nullptr;
  size_t width = 0;
};

DTypeInfo dtype_info(DType type) {
  switch (type) {
    case DType::Float32: return {"float32", 4};
    case DType::Float64: return {"float64", 8};
    case DType::Int32: return {"int32", 4};
    case DType::UInt8: return {"uint8", 1};
    case DType::Int16: return {"int16", 2};
    case DType::Int8: return {"int8", 1};
    case DType::String: return {"string", 0};
    case DType::Complex64: return {"complex64", 8};
    case DType::Int64: return {"int64", 8};
    case DType::Bool: return {"bool", 1};
    case DType::QInt8: return {"qint8", 1};
    case DType::QUInt8: return {"quint8", 1};
    case DType::QInt32: return {"qint32", 4};
    case DType::BFloat16: return {"bfloat16", 2};
    case DType::QInt16: return {"qint16", 2};
    case DType::QUInt16: return {"quint16", 2};
    case DType::UInt16: return {"uint16", 2};
    case DType::Complex128: return {"complex128", 16};
    case DType::Float16: return {"float16", 2};
    case DType::Resource: return {"resource", 0};
    case DType::Variant: return {"variant", 0};
    case DType::UInt32: return {"uint32", 4};
    case DType::UInt64: return {"uint64", 8};
  }
  return {};
}

}  // namespace

std::string name_of(DType type) {
  const char* name = dtype_info(type).name;
  return name ? name : "number " + std::to_string(static_cast<int>(type));
}

size_t width_of(DType type) { return dtype_info(type).width; }

int64_t Tensor::count() const { return runtime::element_count(sizes); }

Tensor Tensor::without_rows() const {
  Tensor empty{type, sizes};
  empty.sizes.front() = 0;
  return empty;
}

void Tensor::append_rows(const Tensor& source, int64_t begin, int64_t end) {
  if (begin == end) return;
  const int64_t each = source.count() / source.sizes.front();
  if (type == DType::String) {
    strings.insert(strings.end(), source.strings.begin() + (begin * each), source.strings.begin() + (end * each));
  } else {
    bytes.append(source.bytes, begin * each * width_of(type), (end - begin) * each * width_of(type));
  }
  sizes.front() += end - begin;
}

}  // namespace tfgraft::server
