#include "tfgraft/backends/native/quantize/weight_rounding.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "engine/plan/layout.h"

namespace tfgraft::lowering {
namespace {

using native::Encoding;
using native::SumLength;

NarrowWeight pack_weight(const native::NarrowFormat& format, std::vector<float> scales, std::span<const float> factors,
                         std::string_view elements) {
  scales.insert(scales.end(), factors.begin(), factors.end());
  std::string bytes(reinterpret_cast<const char*>(scales.data()), scales.size() * sizeof(float));
  bytes += elements;
  const int64_t size = native::divide_up(std::ssize(bytes), 4) * 4;
  bytes.resize(size);
  return {Tensor::from_bytes(DType::U8, {size}, std::move(bytes)), format.numbers()};
}

/// The positions of a column that share each 16-bit sum.
std::vector<Ints> positions_of_sums(int64_t depth, const IntegerRounding& rounding) {
  if (rounding.sum_length == SumLength::One) return {};
  std::map<std::pair<int64_t, int64_t>, Ints> by_sum;
  for (int64_t k = 0; k < depth; ++k)
    by_sum[{k / rounding.segment_length, native::sum_at(k % rounding.segment_length, rounding.sum_length)}].push_back(
        k);
  std::vector<Ints> sums;
  for (auto& [sum, positions] : by_sum) sums.push_back(std::move(positions));
  return sums;
}

/// Of the weights that have this sign.
float weight_of_sum(const std::vector<float>& column, const Ints& positions, float sign) {
  float total = 0;
  for (const int64_t k : positions) total += std::max(sign * column[k], 0.F);
  return total;
}

/// Clipping even a tenth of the range doubled a transformer's error, so the largest weight or sum sets the scale.
float scale_for(const std::vector<float>& column, const std::vector<Ints>& sums) {
  float scale = 0;
  for (const float weight : column) scale = std::max(scale, std::abs(weight) / INT8_MAX);
  for (const Ints& positions : sums) {
    for (const float sign : {1.F, -1.F})
      scale = std::max(scale, weight_of_sum(column, positions, sign) / native::kMostWeightOfSum);
  }
  return std::clamp(scale, std::numeric_limits<float>::min(), std::numeric_limits<float>::max());
}

/// Where rounding takes a sum past its limit, the weights that were rounded up furthest are rounded down.
std::vector<float> rounded_within_sums(const std::vector<float>& column, float scale, const std::vector<Ints>& sums) {
  std::vector<float> integers(column.size());
  std::ranges::transform(column, integers.begin(), [=](float weight) { return std::rint(weight / scale); });
  for (const Ints& positions : sums) {
    for (const float sign : {1.F, -1.F}) {
      const auto excess = [&](int64_t k) {
        return sign * integers[k] > 0 ? sign * (integers[k] - (column[k] / scale)) : -INFINITY;
      };
      while (weight_of_sum(integers, positions, sign) > native::kMostWeightOfSum)
        integers[std::ranges::max(positions, {}, excess)] -= sign;
    }
  }
  return integers;
}

/// The largest scale of which the weights are whole multiples that fit a byte; 0 if there is none.
float exact_scale_of(const std::vector<float>& column) {
  // Folding a batch norm into them moves their last bits.
  constexpr float kLastBits = 4e-7F;
  const float peak = std::abs(std::ranges::max(column, {}, [](float weight) { return std::abs(weight); }));
  if (std::ranges::all_of(column, [](float weight) { return weight == 0; })) return 1;
  for (int steps = 1; steps <= -INT8_MIN; ++steps) {
    const float scale = peak / static_cast<float>(steps);
    const auto is_on_a_step = [=](float weight) {
      const float integer = std::rint(weight / scale);
      return integer <= INT8_MAX && std::abs(weight - (integer * scale)) <= kLastBits * std::abs(weight);
    };
    if (std::isnormal(scale) && std::ranges::all_of(column, is_on_a_step)) return scale;
  }
  return 0;
}

float nearest_int4(float steps) {
  // Adding 1.5 * 2^23 rounds to a whole number, without a call.
  constexpr float kRoundingOffset = 12582912.F;
  return (std::clamp(steps, -8.F, 7.F) + kRoundingOffset) - kRoundingOffset;
}

/// The step between a group's numbers of 4 bits, which may be negative. The weight of the largest
/// size goes near -8, the end that reaches further, at the step that leaves the least squared error.
float best_step_of(std::span<const float> group) {
  const float extreme = std::ranges::max(group, {}, [](float weight) { return std::abs(weight); });
  float best = 0;
  float best_fit = 0;
  for (const float end : {7.F, 7.5F, 8.F, 8.5F, 9.F}) {
    // Of the weights in units of the extreme one, whose squares cannot overflow.
    float products = 0;
    float squares = 0;
    for (const float weight : extreme == 0 ? std::span<const float>() : group) {
      const float share = weight / extreme;
      const float integer = nearest_int4(-end * share);
      products += integer * share;
      squares += integer * integer;
    }
    if (products * products <= best_fit * squares) continue;
    best_fit = products * products / squares;
    best = products / squares * extreme;
  }
  return best;
}

/// Replaces a column by numbers of 4 bits, adds the bytes of its groups to `group_scales`, and returns their scale.
float round_column_to_int4(std::span<float> column, std::string& group_scales) {
  std::vector<float> steps;
  float scale = std::numeric_limits<float>::min();
  for (int64_t first = 0; first < std::ssize(column); first += native::kInt4Group)
    scale = std::max(scale,
                     std::abs(steps.emplace_back(best_step_of(column.subspan(first, native::kInt4Group)))) / INT8_MAX);
  for (int64_t first = 0; const float step : steps) {
    // A group of small weights keeps the least step, and does not vanish.
    const float multiple = std::copysign(std::max(std::rint(std::abs(step) / scale), 1.F), step);
    group_scales += static_cast<char>(static_cast<int8_t>(multiple));
    for (float& weight : column.subspan(first, native::kInt4Group)) weight = nearest_int4(weight / (multiple * scale));
    first += native::kInt4Group;
  }
  return scale;
}

/// Weights as integers in the tensor's order, with a scale for each channel.
template <class Integer>
struct RoundedColumns {
  std::vector<float> scales;
  std::vector<Integer> integers;
};

/// `round` replaces a column by integers, and returns their scale, or 0 to give up.
template <class Integer>
std::optional<RoundedColumns<Integer>> round_columns(const WeightMatrix& matrix, const std::vector<float>& factors,
                                                     const auto& round) {
  const std::span<const float> weights = matrix.weights.as<float>();
  std::vector<float> column(matrix.depth());
  RoundedColumns<Integer> rounded;
  for (int64_t channel = 0; channel < matrix.channels.size; ++channel) {
    matrix.for_each_in_column(channel, [&](int64_t k, int64_t at) {
      column[k] = factors.empty() || factors[k] == 0 ? weights[at] : weights[at] / factors[k];
    });
    if (rounded.scales.emplace_back(round(column)) == 0) return std::nullopt;
    rounded.integers.resize(weights.size());
    matrix.for_each_in_column(channel, [&](int64_t k, int64_t at) {
      rounded.integers[at] = static_cast<Integer>(static_cast<int>(column[k]));
    });
  }
  return rounded;
}

native::NarrowFormat scaled_format(Encoding encoding, const WeightMatrix& matrix, const std::vector<float>& factors) {
  return {encoding, matrix.channels, {std::ssize(factors), matrix.channels.inner == 1 ? matrix.channels.size : 1}};
}

/// For int8 and int16.
template <class Integer>
std::optional<NarrowWeight> round_and_pack(const WeightMatrix& matrix, const std::vector<float>& factors,
                                           const auto& round) {
  std::optional<RoundedColumns<Integer>> rounded = round_columns<Integer>(matrix, factors, round);
  if (!rounded) return std::nullopt;
  const std::span<const Integer> integers = rounded->integers;
  return pack_weight(scaled_format(sizeof(Integer) == 1 ? Encoding::Int8 : Encoding::Int16, matrix, factors),
                     std::move(rounded->scales), factors,
                     {reinterpret_cast<const char*>(integers.data()), integers.size_bytes()});
}

/// The size of each row as a share of the largest row's. It is 0 only for a row of zeros.
std::vector<float> sizes_of_rows(const WeightMatrix& matrix) {
  // A smaller factor could flush an input to zero.
  constexpr double kLeastSize = 1e-12;
  const std::span<const float> weights = matrix.weights.as<float>();
  // Each column has a scale of its own, so each counts alike.
  std::vector<double> shares(matrix.depth());
  for (int64_t channel = 0; channel < matrix.channels.size; ++channel) {
    double total = 0;
    matrix.for_each_in_column(channel, [&](int64_t, int64_t at) { total += double{weights[at]} * weights[at]; });
    if (total == 0) continue;
    matrix.for_each_in_column(channel,
                              [&](int64_t k, int64_t at) { shares[k] += double{weights[at]} * weights[at] / total; });
  }
  const double largest = std::ranges::max(shares);
  std::vector<float> sizes;
  for (const double share : shares)
    sizes.push_back(share == 0 ? 0 : static_cast<float>(std::max(std::sqrt(share / largest), kLeastSize)));
  return sizes;
}

}  // namespace

float largest_magnitude(const Tensor& weights) {
  // Without their signs, floats are in the order of their bits, and a NaN comes last.
  uint32_t largest = 0;
  for (const uint32_t bits : weights.as<uint32_t>()) largest = std::max<uint32_t>(largest, bits & INT32_MAX);
  return std::bit_cast<float>(largest);
}

NarrowWeight round_to_16_bits(const Tensor& weights, Encoding encoding) {
  const DType dtype = encoding == Encoding::Float16 ? DType::F16 : DType::BF16;
  return pack_weight({encoding}, {}, {}, Tensor::from_doubles(dtype, weights.dims(), weights.doubles()).bytes());
}

std::vector<float> evening_factors(const WeightMatrix& matrix) {
  // Rows that differ by less lose under two bits to each other.
  constexpr double kLargestEvenRatio = 4;
  std::vector<float> factors = sizes_of_rows(matrix);
  std::ranges::replace(factors, 0.F, 1.F);
  return std::ranges::min(factors) * kLargestEvenRatio < 1 ? factors : std::vector<float>();
}

NarrowWeight round_to_int16(const WeightMatrix& matrix) {
  return round_and_pack<int16_t>(matrix, sizes_of_rows(matrix), native::round_column_to_int16).value();
}

NarrowWeight round_to_int4(const WeightMatrix& matrix) {
  const std::vector<float> factors = evening_factors(matrix);
  std::string elements;
  const auto round = [&](std::span<float> column) { return round_column_to_int4(column, elements); };
  auto [scales, integers] = round_columns<uint8_t>(matrix, factors, round).value();
  for (size_t i = 0; i < integers.size(); i += 2)
    elements += static_cast<char>((integers[i] & 0xfU) | ((integers[i + 1] & 0xfU) << 4U));
  return pack_weight(scaled_format(Encoding::Int4, matrix, factors), std::move(scales), factors, elements);
}

NarrowWeight round_to_int8(const WeightMatrix& matrix, const IntegerRounding& rounding) {
  const std::vector<Ints> sums = positions_of_sums(matrix.depth(), rounding);
  const auto round = [&](std::vector<float>& column) {
    const float scale = scale_for(column, sums);
    column = rounded_within_sums(column, scale, sums);
    return scale;
  };
  return round_and_pack<int8_t>(matrix, rounding.factors, round).value();
}

std::optional<NarrowWeight> as_exact_int8(const WeightMatrix& matrix) {
  std::optional<NarrowWeight> narrow = round_and_pack<int8_t>(matrix, {}, [](std::vector<float>& column) {
    const float scale = exact_scale_of(column);
    if (scale > 0) column = rounded_within_sums(column, scale, {});
    return scale;
  });
  if (narrow) narrow->is_rounded = false;
  return narrow;
}

std::optional<NarrowWeight> as_exact_16_bits(const Tensor& weights) {
  // Most weights are ruled out at once, by the bits that neither type has.
  constexpr uint32_t kDroppedBits = (1U << 13U) - 1;
  if (std::ranges::any_of(weights.as<uint32_t>(), [](uint32_t bits) { return (bits & kDroppedBits) != 0; }))
    return std::nullopt;
  for (const Encoding encoding : {Encoding::BFloat16, Encoding::Float16}) {
    NarrowWeight narrow = round_to_16_bits(weights, encoding);
    narrow.is_rounded = false;
    const bool is_in_range =
        largest_magnitude(weights) <= (encoding == Encoding::Float16 ? kLargestFloat16 : kLargestBFloat16);
    if (is_in_range && widen(narrow, weights.dims()) == weights) return narrow;
  }
  return std::nullopt;
}

Tensor widen(const NarrowWeight& narrow, const Ints& dims) {
  const native::NarrowWeights weights(narrow.format, checked_product(dims).value(), narrow.bytes.bytes());
  return Tensor::build<float>(dims, [&](std::span<float> out) { weights.widen(0, out); });
}

}  // namespace tfgraft::lowering
