#include "program/narrow_weights.h"

#include <stdexcept>

namespace tfgraft::native {
namespace {

bool is_well_formed(const NarrowFormat& format, int64_t count) {
  const auto fits = [&](ScaledAxis axis) {
    return axis.size >= 0 && axis.inner > 0 && axis.size <= count / axis.inner;
  };
  if (!fits(format.channels) || !fits(format.depth)) return false;
  return format.encoding == Encoding::Int8 ? format.channels.size > 0 : format.bytes_before_elements() == 0;
}

void multiply_along(ScaledAxis axis, const float* numbers, int64_t first, std::span<float> out) {
  while (axis.size > 0 && !out.empty()) {
    const int64_t position = axis.position_of(first);
    const int64_t run = axis.inner == 1 ? axis.size - position : axis.inner - (first % axis.inner);
    const int64_t count = std::min<int64_t>(run, std::ssize(out));
    if (axis.inner == 1) {
      for (int64_t i = 0; i < count; ++i) out[i] *= numbers[position + i];
    } else {
      for (const float number = numbers[position]; float& weight : out.first(count)) weight *= number;
    }
    first += count;
    out = out.subspan(count);
  }
}

}  // namespace

NarrowWeights::NarrowWeights(const Sizes& format, int64_t count, std::string_view bytes) : bytes_(bytes.data()) {
  const bool is_known = format.size() == 5 && format[0] >= static_cast<int64_t>(Encoding::Int8) &&
                        format[0] <= static_cast<int64_t>(Encoding::BFloat16);
  if (is_known) format_ = {static_cast<Encoding>(format[0]), {format[1], format[2]}, {format[3], format[4]}};
  if (!is_known || count < 0 || count > std::ssize(bytes) || !is_well_formed(format_, count) ||
      format_.bytes_for(count) != std::ssize(bytes))
    throw std::invalid_argument("narrow weights do not fit their format");
}

void NarrowWeights::widen(int64_t first, std::span<float> out) const {
  if (format_.encoding == Encoding::Int8) {
    std::copy_n(reinterpret_cast<const int8_t*>(elements()) + first, out.size(), out.begin());
    multiply_along(format_.channels, floats(), first, out);
    multiply_along(format_.depth, depth_factors().data(), first, out);
    return;
  }
  const std::span halves(reinterpret_cast<const uint16_t*>(elements()) + first, out.size());
  if (format_.encoding == Encoding::Float16) {
    std::ranges::transform(halves, out.begin(), [](uint16_t bits) { return from_float16(bits); });
  } else {
    std::ranges::transform(halves, out.begin(), [](uint16_t bits) { return from_bfloat16(bits); });
  }
}

}  // namespace tfgraft::native
