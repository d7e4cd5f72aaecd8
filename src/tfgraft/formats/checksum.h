#pragma once

#include <isa-l/crc.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace tfgraft {

/// CRC-32C, masked as LevelDB and TensorFlow store it.
class Checksum {
 public:
  Checksum& add(std::string_view bytes) {
    constexpr size_t kChunk = size_t{1} << 30;
    for (size_t at = 0; at < bytes.size(); at += kChunk) {
      auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data() + at));
      state_ = crc32_iscsi(data, static_cast<int>(std::min(kChunk, bytes.size() - at)), state_);
    }
    return *this;
  }
  uint32_t masked() const { return std::rotr(~state_, 15) + 0xa282ead8U; }

 private:
  uint32_t state_ = ~0U;
};

/// The bytes of a number, as files store lengths and checksums.
template <class Number>
std::string raw(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

}  // namespace tfgraft
