// Text that came from a client or a file, on its way to a log, an error or a metric.
#pragma once

#include <fmt/core.h>

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace tfgraft::server {

bool is_utf8(std::string_view bytes);

/// One line of valid UTF-8: control characters and malformed bytes become \xNN. It is cut after about 1000 bytes.
std::string printable(std::string_view bytes);

/// Nothing unless the whole text is a number that the type can hold.
template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

/// Writes the time and the message to stderr, as one line.
void write_log_line(std::string_view message);

template <class... Args>
void log(fmt::format_string<Args...> format, Args&&... args) {
  write_log_line(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tfgraft::server
