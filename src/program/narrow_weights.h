// Float32 weights that are stored in 4, 8 or 16 bits. The compiler writes them, and the engine and `restore` read them.
#pragma once

#include <algorithm>
#include <bit>
#include <span>
#include <string_view>

#include "program/operation.h"
#include "program/sizes.h"

namespace tfgraft::native {

/// One or more neighbouring axes of a tensor, with a number for each position along them. For the middle axis of
/// [2,3,4], the size is 3 and `inner` is 4.
struct ScaledAxis {
  /// 0 if there are no such numbers.
  int64_t size = 0;
  int64_t inner = 1;

  int64_t position_of(int64_t element) const { return element / inner % size; }
  /// The element's place among those of its position.
  int64_t place_of(int64_t element) const { return (element / (size * inner) * inner) + (element % inner); }
};

/// The bytes are a float for each channel, a float for each position along the depth, and then the elements, filled up
/// to a multiple of 4. A weight is the product of its three parts. Only integers have the first two.
///
/// In int4, an element is a signed number of 4 bits times the signed byte of its group. Those bytes come first, channel
/// by channel, and then the numbers in the tensor's order, two to a byte from the low bits on.
struct NarrowFormat {
  Encoding encoding;
  ScaledAxis channels;
  ScaledAxis depth;

  Sizes numbers() const {
    return {static_cast<int64_t>(encoding), channels.size, channels.inner, depth.size, depth.inner};
  }
  int64_t bytes_before_elements() const { return (channels.size + depth.size) * width_of(Type::Float32); }
  int64_t bytes_for(int64_t count) const {
    return bytes_before_elements() + ((encoded_bytes(count, encoding) + 3) / 4 * 4);
  }
};

constexpr uint32_t kFloat16Infinity = 0x7c00;

/// Drops the low bits, rounding to the nearest, and a tie to even.
constexpr uint32_t rounded_shift(uint32_t bits, uint32_t dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1U)) >> dropped;
}

inline uint16_t bfloat16_bits_of(float number) {
  constexpr uint32_t kQuiet = 0x40;
  const auto bits = std::bit_cast<uint32_t>(number);
  return static_cast<uint16_t>(number != number ? (bits >> 16U) | kQuiet : rounded_shift(bits, 16));
}

inline uint16_t float16_bits_of(float number) {
  constexpr uint32_t kQuiet = 0x200;
  constexpr uint32_t kDifferenceOfBiases = uint32_t{127 - 15} << 23U;
  const uint32_t sign = (std::bit_cast<uint32_t>(number) >> 16U) & 0x8000U;
  const float size = __builtin_fabsf(number);
  // The last bit of a float near 0.5 is worth as much as that of a subnormal float16, so the addition rounds.
  const uint32_t subnormal = std::bit_cast<uint32_t>(size + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  const uint32_t normal = rounded_shift(std::bit_cast<uint32_t>(size) - kDifferenceOfBiases, 13);
  const uint32_t finite_or_not = size < 0x1p-14F ? subnormal : std::min(normal, kFloat16Infinity);
  return static_cast<uint16_t>(sign | finite_or_not | (number != number ? kQuiet : 0));
}

/// For a finite number. It uses no subnormal float, since the engine reads those as zero.
inline float from_float16(uint16_t bits) {
  constexpr uint32_t kSmallestNormal = 0x400;
  constexpr uint32_t kDifferenceOfBiases = uint32_t{127 - 15} << 23U;
  const uint32_t size = bits & 0x7fffU;
  const uint32_t widened = size < kSmallestNormal ? std::bit_cast<uint32_t>(static_cast<float>(size) * 0x1p-24F)
                                                  : (size << 13U) + kDifferenceOfBiases;
  return std::bit_cast<float>(widened | ((bits & 0x8000U) << 16U));
}
inline float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16U); }

class NarrowWeights {
 public:
  /// Refers to the bytes, which are aligned for floats. Throws std::invalid_argument if they do not fit the format.
  NarrowWeights(const Sizes& format, int64_t count, std::string_view bytes);

  const NarrowFormat& format() const { return format_; }
  int64_t count() const { return count_; }
  const char* elements() const { return bytes_ + format_.bytes_before_elements(); }
  std::span<const float> depth_factors() const {
    return {floats() + format_.channels.size, floats() + format_.channels.size + format_.depth.size};
  }
  float channel_scale(int64_t element) const {
    return format_.channels.size == 0 ? 1 : floats()[format_.channels.position_of(element)];
  }

  /// For int4: the byte of an element's group, and its own four bits.
  int8_t group_scale(int64_t element) const {
    const ScaledAxis channels = format_.channels;
    const int64_t by_channel = (channels.position_of(element) * (count_ / channels.size)) + channels.place_of(element);
    return static_cast<int8_t>(elements()[by_channel / kInt4Group]);
  }
  unsigned nibble(int64_t element) const {
    const auto both = static_cast<uint8_t>(elements()[(count_ / kInt4Group) + (element / 2)]);
    return element % 2 == 0 ? both & 0xfU : both >> 4U;
  }

  /// Writes the weights from `first` on.
  void widen(int64_t first, std::span<float> out) const;

 private:
  const float* floats() const { return reinterpret_cast<const float*>(bytes_); }

  void widen_int4(int64_t first, std::span<float> out) const;

  NarrowFormat format_{};
  int64_t count_;
  const char* bytes_;
};

// A product in int16 is summed in runs of at most kInt16Depth positions. In every such run, a column of the weights has
// at most the first of these L2 norms, and a row of the data is scaled to the second, which rounding may raise by 16.
// A dot product is at most the product of the norms, so no sum passes 31 bits, and no number of the data 15.
constexpr int64_t kInt16Depth = 1024;
constexpr int64_t kInt16WeightNorm = 65535;
constexpr int64_t kInt16DataNorm = 32700;

/// Replaces finite weights by integers within those limits, and returns their scale.
float round_column_to_int16(std::span<float> column);

// Without VNNI, x86 multiplies bytes into sums of 16 bits, which saturate. The more products such a sum may take, the
// faster a layer runs. Since an activation is at most 255, a sum is exact if its positive weights add up to at most
// this, and its negative ones too.
constexpr int kMostWeightOfSum = 128;

/// How many products each of those sums takes.
enum class SumLength : uint8_t { One = 1, Two = 2, Eight = 8 };

/// The sum that a position along a segment of the depth belongs to. Sums of eight take the pairs of 16 positions in
/// turn: 0 0 1 1 0 0 1 1 0 0 1 1 0 0 1 1 2 2 3 3 ...
constexpr int64_t sum_at(int64_t position, SumLength length) {
  if (length == SumLength::Eight) return (position / 16 * 2) + (position / 2 % 2);
  return position / static_cast<int64_t>(length);
}

/// With a deeper product, a sum could pass 32 bits.
constexpr int64_t kMostIntegerDepth = INT32_MAX / (255 * 128);

}  // namespace tfgraft::native
