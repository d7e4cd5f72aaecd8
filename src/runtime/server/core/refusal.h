#pragma once

#include <fmt/core.h>

#include "program/errors.h"

namespace tfgraft::server {

using native::Code;
using native::code_of;
using native::CodedError;
using native::message_of;

template <class... Args>
[[noreturn]] void refuse(Code code, fmt::format_string<Args...> format, Args&&... args) {
  throw CodedError(code, fmt::format(format, std::forward<Args>(args)...));
}

/// Refuses a request that is at fault itself.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  refuse(Code::InvalidArgument, format, std::forward<Args>(args)...);
}

struct CodeInfo {
  const char* name;
  int http_status;
};

inline CodeInfo info_of(Code code) {
  constexpr CodeInfo kCodes[] = {
      {"OK", 200},
      {"CANCELLED", 499},
      {"UNKNOWN", 500},
      {"INVALID_ARGUMENT", 400},
      {"DEADLINE_EXCEEDED", 504},
      {"NOT_FOUND", 404},
      {"ALREADY_EXISTS", 409},
      {"PERMISSION_DENIED", 403},
      {"RESOURCE_EXHAUSTED", 429},
      {"FAILED_PRECONDITION", 400},
      {"ABORTED", 409},
      {"OUT_OF_RANGE", 400},
      {"UNIMPLEMENTED", 501},
      {"INTERNAL", 500},
      {"UNAVAILABLE", 503},
      {"DATA_LOSS", 500},
      {"UNAUTHENTICATED", 401},
  };
  return kCodes[static_cast<size_t>(code) < std::size(kCodes) ? static_cast<size_t>(code) : 2];
}

}  // namespace tfgraft::server
