#include "runtime/server/core/tensor.h"

#include "runtime/buffer.h"

namespace tfgraft::server {
namespace {

struct DTypeInfo {
  const char* name = nullptr;
  size_t width = 0;
};

DTypeInfo dtype_info(DType type) {
  // By number.
  constexpr DTypeInfo kAll[] = {
      {},
      {"float32", 4},
      {"float64", 8},
      {"int32", 4},
      {"uint8", 1},
      {"int16", 2},
      {"int8", 1},
      {"string", 0},
      {"complex64", 8},
      {"int64", 8},
      {"bool", 1},
      {"qint8", 1},
      {"quint8", 1},
      {"qint32", 4},
      {"bfloat16", 2},
      {"qint16", 2},
      {"quint16", 2},
      {"uint16", 2},
      {"complex128", 16},
      {"float16", 2},
      {"resource", 0},
      {"variant", 0},
      {"uint32", 4},
      {"uint64", 8},
  };
  return static_cast<size_t>(type) < std::size(kAll) ? kAll[static_cast<size_t>(type)] : DTypeInfo();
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
