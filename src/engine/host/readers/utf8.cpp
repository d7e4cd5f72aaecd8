#include "engine/host/readers/utf8.h"

#include <bit>

namespace tfgraft::native {

Utf8Character first_character_of(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {kNoCodePoint, 1};
  // The range of the second byte rules out overlong forms, surrogates and codes past the last.
  uint8_t lowest = 0x80;
  uint8_t highest = 0xBF;
  if (lead == 0xE0) lowest = 0xA0;
  if (lead == 0xED) highest = 0x9F;
  if (lead == 0xF0) lowest = 0x90;
  if (lead == 0xF4) highest = 0x8F;
  const size_t length = std::countl_one(lead);
  int32_t code = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) {
    const uint8_t byte = i < text.size() ? text[i] : 0;
    if (byte < lowest || byte > highest) return {kNoCodePoint, i};
    code = (code << 6) | (byte & 0x3F);
    lowest = 0x80;
    highest = 0xBF;
  }
  return {code, length};
}

std::string utf8_of(int32_t code) {
  if (code < 0x80) return {static_cast<char>(code)};
  const int length = 2 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  std::string bytes(length, '\0');
  for (int i = length - 1; i > 0; --i, code >>= 6) bytes[i] = static_cast<char>(0x80 | (code & 0x3F));
  bytes[0] = static_cast<char>((0xFF00 >> length) | code);
  return bytes;
}

}  // namespace tfgraft::native
