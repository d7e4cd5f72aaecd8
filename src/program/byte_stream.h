// The bytes of programs and indexes. Every number takes 8 little-endian bytes, and a list or a text follows its length.
#pragma once

#include <string>
#include <string_view>

#include "program/sizes.h"

namespace tfgraft::native {

class ByteWriter {
 public:
  void number(int64_t value) { bytes_.append(reinterpret_cast<const char*>(&value), sizeof value); }

  void numbers(const auto& values) {
    number(std::ssize(values));
    for (const int64_t value : values) number(value);
  }

  void text(std::string_view value) {
    number(std::ssize(value));
    bytes_ += value;
  }

  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

/// Throws std::invalid_argument if the bytes end too soon, or hold a number that is out of range.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  bool is_at_end() const { return rest_.empty(); }

  int64_t number() {
    int64_t value = 0;
    require_well_formed(rest_.copy(reinterpret_cast<char*>(&value), sizeof value) == sizeof value);
    rest_.remove_prefix(sizeof value);
    return value;
  }

  int below(int64_t limit) {
    const int64_t value = number();
    require_well_formed(value >= 0 && value < limit && value <= INT32_MAX);
    return static_cast<int>(value);
  }

  template <class Enum>
  Enum up_to(Enum last) {
    return static_cast<Enum>(below(static_cast<int64_t>(last) + 1));
  }

  /// No item is shorter than a byte.
  int64_t length() { return below(std::ssize(rest_) - 7); }

  Sizes numbers() {
    Sizes values;
    for (int64_t i = length(); i > 0; --i) values.push_back(number());
    return values;
  }

  std::string text() {
    const int64_t size = length();
    const std::string value(rest_.substr(0, size));
    rest_.remove_prefix(size);
    return value;
  }

 private:
  std::string_view rest_;
};

}  // namespace tfgraft::native
