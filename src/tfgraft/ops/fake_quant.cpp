#include "tfgraft/ops/fake_quant.h"

#include <algorithm>
#include <cmath>

namespace tfgraft {

std::vector<FakeQuantSteps> fake_quant_steps(const Site& site) {
  const Node& node = site.node;
  const auto ends = [&](int slot, const char* attr) {
    return node.op() == op::FakeQuantWithMinMaxArgs ? Tensor::scalar(DType::F32, node.attr<float>(attr))
                                                    : site.constant(slot);
  };
  const Tensor mins = ends(1, "min");
  const Tensor maxes = ends(2, "max");
  const int64_t bits = node.integer("num_bits");
  const int rank = node.op() == op::FakeQuantWithMinMaxVarsPerChannel ? 1 : 0;
  if (!mins || !maxes || mins.rank() != rank || mins.dims() != maxes.dims() || bits < 2 || bits > 16) return {};
  const float first_step = node.flag("narrow_range") ? 1 : 0;
  const auto last_step = static_cast<float>((1 << bits) - 1);
  std::vector<FakeQuantSteps> all;
  for (int64_t i = 0; i < mins.size(); ++i) {
    const float min = mins.as<float>()[i];
    const float max = maxes.as<float>()[i];
    const float scale = (max - min) / (last_step - first_step);
    if (!(min < max) || !std::isnormal(scale)) return {};
    const float zero_step = std::round(std::clamp(first_step - (min / scale), first_step, last_step));
    all.push_back({scale, (last_step - first_step) / (max - min), zero_step, (first_step - zero_step) * scale,
                   (last_step - zero_step) * scale});
  }
  return all;
}

Tensor fake_quantize(const Site& site, int /*output*/) {
  const Tensor& x = site.constant(0);
  const std::vector<FakeQuantSteps> channels = fake_quant_steps(site);
  const bool is_per_channel = site.node.op() == op::FakeQuantWithMinMaxVarsPerChannel;
  if (channels.empty() || (is_per_channel && (x.rank() == 0 || x.dims().back() != std::ssize(channels)))) return {};
  if (std::ranges::any_of(x.as<float>(), [](float number) { return std::isnan(number); })) return {};
  return Tensor::build<float>(x.dims(), [&](std::span<float> out) {
    for (size_t i = 0; const float number : x.as<float>()) {
      const FakeQuantSteps& steps = channels[i % channels.size()];
      const float steps_below_zero = std::floor((-steps.low * steps.inverse_scale) + 0.5F);
      const float above_low = std::clamp(number, steps.low, steps.high) - steps.low;
      out[i++] = std::floor((above_low * steps.inverse_scale) - steps_below_zero + 0.5F) * steps.scale;
    }
  });
}

}  // namespace tfgraft
