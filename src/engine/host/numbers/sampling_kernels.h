// The filters that ScaleAndTranslate weighs pixels with.
#pragma once

#include <string_view>

namespace tfgraft::native {

struct SamplingKernel {
  std::string_view name;
  float radius;
  /// At a distance that is not negative.
  float (*weight)(float distance);
};

/// Throws std::invalid_argument for a name that TensorFlow does not have.
SamplingKernel sampling_kernel_named(std::string_view name);

}  // namespace tfgraft::native
