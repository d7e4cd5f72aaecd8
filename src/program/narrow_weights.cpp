#include "program/narrow_weights.h"

#include <cmath>
#include <limits>
#include <stdexcept>

namespace tfgraft::native {
namespace {

bool is_well_formed(const NarrowFormat& format, int64_t count) {
  const auto fits = [&](ScaledAxis axis) {
    return axis.size >= 0 && axis.inner > 0 && axis.size <= count / axis.inner;
  };
  if (!fits(format.channels) || !fits(format.depth)) return false;
  if (format.encoding == Encoding::Float16 || format.encoding == Encoding::BFloat16)
    return format.bytes_before_elements() == 0;
  if (format.channels.size == 0) return false;
  return format.encoding != Encoding::Int4 || (count % (format.channels.size * format.channels.inner) == 0 &&
                                               count / format.channels.size % kInt4Group == 0);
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

NarrowWeights::NarrowWeights(const Sizes& format, int64_t count, std::string_view bytes)
    : count_(count), bytes_(bytes.data()) {
  const bool is_known = format.size() == 5 && format[0] >= static_cast<int64_t>(Encoding::Int8) &&
                        format[0] <= static_cast<int64_t>(Encoding::Int4);
  if (is_known) format_ = {static_cast<Encoding>(format[0]), {format[1], format[2]}, {format[3], format[4]}};
  if (!is_known || count < 0 || count / 2 > std::ssize(bytes) || !is_well_formed(format_, count) ||
      format_.bytes_for(count) != std::ssize(bytes))
    throw std::invalid_argument("narrow weights do not fit their format");
}

void NarrowWeights::widen_int4(int64_t first, std::span<float> out) const {
  // Along a table's row, a whole group has one scale.
  const bool has_runs = format_.channels.inner % kInt4Group == 0;
  int scale = 0;
  for (int64_t element = first; float& weight : out) {
    if (!has_runs || element == first || element % kInt4Group == 0) scale = +group_scale(element);
    weight = static_cast<float>(scale * (static_cast<int>(nibble(element++) ^ 8U) - 8));
  }
}

void NarrowWeights::widen(int64_t first, std::span<float> out) const {
  const auto* halves = reinterpret_cast<const uint16_t*>(elements());
  switch (format_.encoding) {
    case Encoding::Int4: widen_int4(first, out); break;
    case Encoding::Int8:
      std::copy_n(reinterpret_cast<const int8_t*>(elements()) + first, out.size(), out.begin());
      break;
    case Encoding::Int16: std::copy_n(reinterpret_cast<const int16_t*>(halves) + first, out.size(), out.begin()); break;
    case Encoding::Float16:
      std::transform(halves + first, halves + first + out.size(), out.begin(),
                     [](uint16_t bits) { return from_float16(bits); });
      break;
    default:
      std::transform(halves + first, halves + first + out.size(), out.begin(),
                     [](uint16_t bits) { return from_bfloat16(bits); });
  }
  multiply_along(format_.channels, floats(), first, out);
  multiply_along(format_.depth, depth_factors().data(), first, out);
}

float round_column_to_int16(std::span<float> column) {
  double peak = 0;
  double squares = 0;
  double most_squares = 0;
  for (int64_t k = 0; k < std::ssize(column); ++k) {
    const double leaving = k < kInt16Depth ? 0 : column[k - kInt16Depth];
    squares += (double{column[k]} * column[k]) - (leaving * leaving);
    most_squares = std::max(most_squares, squares);
    peak = std::max(peak, std::abs(double{column[k]}));
  }
  // Rounding may raise the norm by half the root of the run's length, which is 16.
  constexpr double kNorm = kInt16WeightNorm - 17;
  const double least_scale = std::max(std::sqrt(most_squares) / kNorm, peak / INT16_MAX);
  const float scale = std::max(static_cast<float>(least_scale), std::numeric_limits<float>::min());
  for (float& weight : column) weight = std::rint(weight / scale);
  return scale;
}

}  // namespace tfgraft::native
