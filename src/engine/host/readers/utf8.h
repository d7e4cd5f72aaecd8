#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tfgraft::native {

constexpr int32_t kLastCodePoint = 0x10FFFF;
constexpr int32_t kNoCodePoint = -1;

struct Utf8Character {
  /// kNoCodePoint for bytes that are malformed.
  int32_t code;
  /// For malformed bytes, as many as could begin a character, and at least one.
  size_t length;
};

/// The first character of a text that is not empty.
Utf8Character first_character_of(std::string_view text);
/// For a code from 0 to kLastCodePoint.
std::string utf8_of(int32_t code);

}  // namespace tfgraft::native
