#pragma once

#include <string_view>

#include "program/sizes.h"

namespace tfgraft::native {

/// Reads a little-endian file from start to end. Each method throws std::invalid_argument if the file is too short.
class FileReader {
 public:
  explicit FileReader(std::string_view bytes) : rest_(bytes) {}

  size_t bytes_left() const { return rest_.size(); }

  std::string_view take(size_t count) {
    require(count <= rest_.size(), "a file ends too soon");
    rest_.remove_prefix(count);
    return {rest_.data() - count, count};
  }

  template <class Number>
  Number number() {
    Number value;
    take(sizeof(value)).copy(reinterpret_cast<char*>(&value), sizeof(value));
    return value;
  }

 private:
  std::string_view rest_;
};

}  // namespace tfgraft::native
