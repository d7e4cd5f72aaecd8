// Rounds float32 weights to 4, 8 or 16 bits.
#pragma once

#include <optional>

#include "program/narrow_weights.h"
#include "tfgraft/offload/layer_precision.h"

namespace tfgraft::lowering {

/// Finite weights, seen as a column for each channel. A column's positions are the depth.
struct WeightMatrix {
  Tensor weights;
  native::ScaledAxis channels;

  int64_t depth() const { return weights.size() / channels.size; }
  /// Calls `visit(position, element)` down one column.
  void for_each_in_column(int64_t channel, const auto& visit) const {
    const int64_t count = weights.size();
    for (int64_t start = channel * channels.inner, position = 0; start < count;
         start += channels.size * channels.inner) {
      for (int64_t i = 0; i < channels.inner; ++i) visit(position++, start + i);
    }
  }
};

/// NaN if there is one.
float largest_magnitude(const Tensor& weights);

constexpr float kLargestFloat16 = 65504;
constexpr float kLargestBFloat16 = 0x1.fep127F;

/// No weight may be past the type's range.
NarrowWeight round_to_16_bits(const Tensor& weights, native::Encoding encoding);

struct IntegerRounding {
  /// Sums of this length stay within 16 bits, with the depth cut into segments of this length.
  native::SumLength sum_length = native::SumLength::One;
  int64_t segment_length = 1;
  /// What each position of the depth is multiplied by, so the weights are divided by it. May be empty.
  std::vector<float> factors;
};

/// Factors that bring all the rows of the weights to one size; empty if they are about even already. A feature in the
/// thousands has tiny weights, which would round to zero beside the others of their columns.
std::vector<float> evening_factors(const WeightMatrix& matrix);

/// With a scale for each channel, and a factor for each row. The data is multiplied by those before it is rounded, so
/// each of its numbers keeps digits in proportion to its say in the result.
NarrowWeight round_to_int16(const WeightMatrix& matrix);
/// The depth is whole groups.
NarrowWeight round_to_int4(const WeightMatrix& matrix);

/// With a scale for each channel.
NarrowWeight round_to_int8(const WeightMatrix& matrix, const IntegerRounding& rounding);

/// Nothing unless each column is int8 times a scale already, but for last bits.
std::optional<NarrowWeight> as_exact_int8(const WeightMatrix& matrix);
/// Nothing unless a 16-bit type holds every bit.
std::optional<NarrowWeight> as_exact_16_bits(const Tensor& weights);

Tensor widen(const NarrowWeight& narrow, const Ints& dims);

}  // namespace tfgraft::lowering
