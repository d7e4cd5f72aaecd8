// The element types of the native engine.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>

namespace tfgraft::native {

/// Stored programs hold these numbers, so they never change.
enum class Type : uint8_t {
  Float32 = 0,
  Int32 = 1,
  Int64 = 2,
  Bool = 3,
  UInt8 = 4,
  Float64 = 5,
  Float16 = 6,
  BFloat16 = 7,
  Int8 = 8,
  Int16 = 9,
  UInt16 = 10,
  Complex64 = 11,
  String = 12,
  /// A TensorList. It lives inside a program, and is never an input or an output.
  List = 13,
};

/// An element of a tensor of strings. It does not own its bytes, so steps move it as they would a number. All zeros are
/// the empty string.
struct Text {
  const char* data = nullptr;
  size_t size = 0;

  static Text of(std::string_view bytes) { return {bytes.data(), bytes.size()}; }
  std::string_view view() const { return {data, size}; }
};

struct TypeInfo {
  /// As NumPy and TensorFlow spell it.
  const char* name;
  int64_t width;
  /// Its number in TensorFlow's DataType.
  int dtype;
};

/// By number.
constexpr TypeInfo kTypes[] = {
    {"float32", 4, 1},
    {"int32", 4, 3},
    {"int64", 8, 9},
    {"bool", 1, 10},
    {"uint8", 1, 4},
    {"float64", 8, 2},
    {"float16", 2, 19},
    {"bfloat16", 2, 14},
    {"int8", 1, 6},
    {"int16", 2, 5},
    {"uint16", 2, 17},
    {"complex64", 8, 8},
    {"string", sizeof(Text), 7},
    {"variant", 1, 21},
};
constexpr auto kLastType = static_cast<Type>(std::size(kTypes) - 1);

constexpr const char* name_of(Type type) { return kTypes[static_cast<size_t>(type)].name; }
constexpr int64_t width_of(Type type) { return kTypes[static_cast<size_t>(type)].width; }
constexpr int dtype_of(Type type) { return kTypes[static_cast<size_t>(type)].dtype; }
constexpr bool is_index(Type type) { return type == Type::Int32 || type == Type::Int64; }

/// Nothing if the engine lacks TensorFlow's type of this number.
constexpr std::optional<Type> type_of_dtype(int64_t dtype) {
  for (size_t i = 0; i < std::size(kTypes); ++i) {
    if (kTypes[i].dtype == dtype) return static_cast<Type>(i);
  }
  return std::nullopt;
}

}  // namespace tfgraft::native
