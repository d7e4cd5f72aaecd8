#include "engine/host/numbers/sampling_kernels.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "program/sizes.h"

namespace tfgraft::native {
namespace {

template <int Lobes>
float lanczos_weight(float distance) {
  if (distance > Lobes) return 0;
  const float angle = std::numbers::pi_v<float> * distance;
  return distance <= 1e-3F ? 1 : Lobes * std::sin(angle) * std::sin(angle / Lobes) / (angle * angle);
}

/// Mitchell and Netravali's family of cubics, with B and C in sixths.
template <int SixB, int SixC>
float cubic_weight(float distance) {
  constexpr double kB = SixB / 6.0;
  constexpr double kC = SixC / 6.0;
  const double x = distance;
  if (x >= 2) return 0;
  if (x >= 1) return static_cast<float>((2 - x) * (2 - x) * ((kB * (2 - x) / 6) - (kC * (x - 1))));
  return static_cast<float>(((((2 - (1.5 * kB) - kC) * x) + (2 * kB) + kC - 3) * x * x) + 1 - (kB / 3));
}

float box_weight(float distance) {
  if (distance == 0.5F) return 0.5F;
  return distance < 0.5F ? 1 : 0;
}

constexpr SamplingKernel kSamplingKernels[] = {
    {"lanczos1", 1, lanczos_weight<1>},
    {"lanczos3", 3, lanczos_weight<3>},
    {"lanczos5", 5, lanczos_weight<5>},
    {"keyscubic", 2, cubic_weight<0, 3>},
    {"mitchellcubic", 2, cubic_weight<2, 2>},
    {"box", 1, box_weight},
    {"triangle", 1, [](float distance) { return std::max(1 - distance, 0.0F); }},
    {"gaussian", 1.5F, [](float distance) { return distance < 1.5F ? std::exp(-2 * distance * distance) : 0; }},
};

}  // namespace

SamplingKernel sampling_kernel_named(std::string_view name) {
  const auto* found = std::ranges::find(kSamplingKernels, name, &SamplingKernel::name);
  require(found != std::end(kSamplingKernels), "its kernel_type is unknown");
  return *found;
}

}  // namespace tfgraft::native
