#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace tfgraft::native {

struct CudaOptions {
  /// What tensor cores multiply. Tensors and sums are float32 with each. A GPU before Ampere always uses float32.
  enum class Products : uint8_t { Float32, TF32, Float16, BFloat16 };

  Products products = Products::Float32;
  /// Is told, at most once, why work that was meant for the GPU runs on the CPU. It may be empty.
  std::function<void(const std::string&)> warn;
};

}  // namespace tfgraft::native
