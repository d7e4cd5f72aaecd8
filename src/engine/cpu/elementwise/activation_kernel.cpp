#include "engine/cpu/elementwise/activation_kernel.h"

#include <algorithm>

#include "engine/system/memory.h"

namespace tfgraft::native {

ActivationKernel::ActivationKernel(const Activation& activation, const Kernels& kernels)
    : kernels_(&kernels), clamp_(activation.clamp()), gated_(activation.gated()) {
  if (activation.is_only_clamp() || gated_) return;
  formula_.emplace(activation.formula(), std::vector<BlockFormula::Input>{{Type::Float32, Extent::Full}}, kernels,
                   BlockFormula::kUsualElements);
}

void ActivationKernel::apply(float* results, int64_t rows, int64_t columns, int64_t stride) const {
  if (gated_) return kernels_->activate(*gated_, results, rows, columns, stride);
  if (!formula_) return;
  constexpr int64_t kBlock = BlockFormula::kUsualElements;
  char* scratch = thread_scratch(Scratch::Formula, formula_->scratch_bytes() + (kBlock * width_of(Type::Float32)));
  const auto apply_to_run = [&](float* run, int64_t count) {
    for (int64_t done = 0; done < count; done += kBlock) {
      char* block = reinterpret_cast<char*>(run + done);
      formula_->run(&block, block, 1, std::min(kBlock, count - done), scratch);
    }
  };
  if (stride == columns) return apply_to_run(results, rows * columns);
  if (columns > kBlock / 4) {
    for (int64_t row = 0; row < rows; ++row) apply_to_run(results + (row * stride), columns);
    return;
  }
  // Short rows are put side by side, since starting an instruction costs more than a few vectors do.
  auto* together = reinterpret_cast<float*>(scratch + formula_->scratch_bytes());
  for (int64_t first = 0; first < rows; first += kBlock / columns) {
    const int64_t count = std::min(kBlock / columns, rows - first);
    for (int64_t i = 0; i < count; ++i)
      std::copy_n(results + ((first + i) * stride), columns, together + (i * columns));
    apply_to_run(together, count * columns);
    for (int64_t i = 0; i < count; ++i)
      std::copy_n(together + (i * columns), columns, results + ((first + i) * stride));
  }
}

}  // namespace tfgraft::native
