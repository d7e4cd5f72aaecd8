#pragma once

#include <string>

#include "program/errors.h"

namespace tfgraft::native::cuda {

/// The GPU cannot do something, through no fault of the request. The CPU then does it.
class GpuError : public CodedError {
 public:
  explicit GpuError(const std::string& message) : CodedError(Code::FailedPrecondition, message) {}
};

}  // namespace tfgraft::native::cuda
