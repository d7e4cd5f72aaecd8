#pragma once

#include <stdexcept>

namespace tfgraft::native::cuda {

/// The GPU cannot do something, through no fault of the request. The CPU then does it.
class GpuError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tfgraft::native::cuda
