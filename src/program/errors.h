// Errors with TensorFlow's codes, which every host reports as they are.
#pragma once

#include <cstdint>
#include <new>
#include <stdexcept>
#include <string>

namespace tfgraft::native {

/// Numbered as in TensorFlow and gRPC.
enum class Code : uint8_t {
  Ok = 0,
  Cancelled = 1,
  InvalidArgument = 3,
  DeadlineExceeded = 4,
  NotFound = 5,
  PermissionDenied = 7,
  ResourceExhausted = 8,
  FailedPrecondition = 9,
  OutOfRange = 11,
  Unimplemented = 12,
  Internal = 13,
  /// Worth another try.
  Unavailable = 14,
  DataLoss = 15,
};

/// For any code but InvalidArgument, which is std::invalid_argument's.
class CodedError : public std::runtime_error {
 public:
  CodedError(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  Code code() const { return code_; }

 private:
  Code code_;
};

inline bool is_out_of_memory(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) || dynamic_cast<const std::length_error*>(&error);
}

inline Code code_of(const std::exception& error) {
  if (const auto* coded = dynamic_cast<const CodedError*>(&error)) return coded->code();
  if (is_out_of_memory(error)) return Code::ResourceExhausted;
  return dynamic_cast<const std::invalid_argument*>(&error) ? Code::InvalidArgument : Code::Internal;
}

inline std::string message_of(const std::exception& error) {
  return is_out_of_memory(error) ? "there is not enough memory for this request" : error.what();
}

}  // namespace tfgraft::native
