#include "runtime/server/core/text.h"

#include <array>
#include <cstdio>
#include <ctime>

#include "engine/host/readers/utf8.h"

namespace tfgraft::server {
namespace {

/// Whether a terminal or a reader of logs could take the character for a command, or for the end of a line.
bool is_control(int32_t code) {
  constexpr int32_t kLineSeparator = 0x2028;
  constexpr int32_t kParagraphSeparator = 0x2029;
  return code < ' ' || (code >= 0x7F && code < 0xA0) || code == kLineSeparator || code == kParagraphSeparator;
}

}  // namespace

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    const native::Utf8Character next = native::first_character_of(bytes);
    if (next.code == native::kNoCodePoint) return false;
    bytes.remove_prefix(next.length);
  }
  return true;
}

std::string printable(std::string_view bytes) {
  constexpr size_t kLongest = 1000;
  std::string text;
  while (!bytes.empty() && text.size() < kLongest) {
    const native::Utf8Character next = native::first_character_of(bytes);
    const bool is_escaped = next.code == native::kNoCodePoint || is_control(next.code);
    for (const char byte : bytes.substr(0, next.length))
      text += is_escaped ? fmt::format("\\x{:02x}", static_cast<unsigned char>(byte)) : std::string(1, byte);
    bytes.remove_prefix(next.length);
  }
  return bytes.empty() ? text : text + "...";
}

void write_log_line(std::string_view message) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> time{};
  std::strftime(time.data(), time.size(), "%FT%TZ", gmtime_r(&now, &parts));
  std::fputs(fmt::format("{} tfgraft: {}\n", time.data(), printable(message)).c_str(), stderr);
}

}  // namespace tfgraft::server
