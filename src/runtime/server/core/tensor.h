// The tensors of requests and replies. They own their elements, and have any type that TensorFlow can be fed.
#pragma once

#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "program/sizes.h"

namespace tfgraft::server {

using native::Sizes;

/// Numbered as TensorFlow's DataType. Other numbers can occur, and have no width.
enum class DType : uint8_t {
  Float32 = 1,
  Float64 = 2,
  Int32 = 3,
  UInt8 = 4,
  Int16 = 5,
  Int8 = 6,
  String = 7,
  Complex64 = 8,
  Int64 = 9,
  Bool = 10,
  QInt8 = 11,
  QUInt8 = 12,
  QInt32 = 13,
  BFloat16 = 14,
  QInt16 = 15,
  QUInt16 = 16,
  UInt16 = 17,
  Complex128 = 18,
  Float16 = 19,
  Resource = 20,
  Variant = 21,
  UInt32 = 22,
  UInt64 = 23,
};

std::string name_of(DType type);
/// The bytes of an element. 0 for strings, and for a type that no request or reply can hold.
size_t width_of(DType type);

/// The most that a request may grow by when its repeated values, or its context, are spelt out.
constexpr int64_t kMostExpandedBytes = int64_t{256} << 20;

struct Tensor {
  DType type = DType::Float32;
  Sizes sizes;
  /// The elements, unless they are strings.
  std::string bytes;
  std::vector<std::string> strings;

  int64_t count() const;

  template <class Element>
  Element at(int64_t position) const {
    Element element;
    std::memcpy(&element, bytes.data() + (position * sizeof element), sizeof element);
    return element;
  }

  template <class Element>
  void push(Element element) {
    bytes.append(reinterpret_cast<const char*>(&element), sizeof element);
  }

  /// A tensor of the same type and other sizes, whose first size is 0.
  Tensor without_rows() const;
  /// Appends rows [begin, end) of a tensor with the same type and other sizes.
  void append_rows(const Tensor& source, int64_t begin, int64_t end);

  bool operator==(const Tensor&) const = default;
};

using Tensors = std::vector<Tensor>;
using NamedTensors = std::map<std::string, Tensor>;

}  // namespace tfgraft::server
