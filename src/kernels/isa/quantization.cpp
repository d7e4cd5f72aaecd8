// Between floats and the bytes that stand for them.
#include "kernels/isa/functions.h"
#include "kernels/isa/integer_finish.h"

namespace tfgraft::native::TFGRAFT_ISA {
namespace {

constexpr Clamp kRangeOfByte{0, UINT8_MAX};

TFGRAFT_INLINE bool is_true_in_all_lanes(IntVector flags) {
  int32_t all = -1;
  for (int i = 0; i < kLanes; ++i) all &= flags[i];
  return all != 0;
}

template <int Vectors>
void finish_columns(const float* sums, int64_t rows, int64_t stride, Range columns, const IntegerResult& result) {
  RowFinisher<Vectors>(result, columns.begin, columns.end - columns.begin)
      .finish({0, rows}, nullptr, [=](int64_t row, int vector, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
        return load(sums + (row * stride) + columns.begin + (vector * kLanes), lanes);
      });
}

}  // namespace

void finish_sums(const float* sums, int64_t rows, int64_t columns, const IntegerResult& result) {
  constexpr int64_t kWide = kPanelVectors * kLanes;
  int64_t first = 0;
  for (; first + kWide <= columns; first += kWide)
    finish_columns<kPanelVectors>(sums, rows, columns, {first, first + kWide}, result);
  for (; first < columns; first += kLanes)
    finish_columns<1>(sums, rows, columns, {first, smaller(first + kLanes, columns)}, result);
}

bool quantize(const float* in, uint8_t* out, int64_t count, Quantization quantization, Extremes& seen) {
  const Vector factor = broadcast(1 / quantization.scale);
  const Vector zero = broadcast(static_cast<float>(quantization.zero_point));
  IntVector are_numbers = first_lanes(kLanes);
  Vector lows = load(seen.lows);
  Vector highs = load(seen.highs);
  for_each_vector(count, [&](int64_t first, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
    const Vector x = (load(in + first, lanes) * factor) + zero;
    are_numbers &= is_number(x);
    lows = at_most(lows, x);
    highs = at_least(highs, x);
    store_bytes(out + first, clamped(x, kRangeOfByte), lanes);
  });
  store(seen.lows, lows);
  store(seen.highs, highs);
  return is_true_in_all_lanes(are_numbers);
}

RowScale quantize_row(const float* in, const float* factors, uint8_t* out, int64_t count) {
  const auto numbers_at = [=](int64_t first, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
    return factors ? load(in + first, lanes) * load(factors + first, lanes) : load(in + first, lanes);
  };
  // The range includes 0, which the lanes past the end load as.
  Vector lows{};
  Vector highs{};
  // x - x has no bit set unless x is not finite.
  IntVector differences{};
  for_each_vector(count, [&](int64_t first, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
    const Vector x = numbers_at(first, lanes);
    differences |= bits_of(x - x);  // NOLINT(misc-redundant-expression)
    lows = at_most(lows, x);
    highs = at_least(highs, x);
  });
  const float low = across_lanes(lows, [](Vector a, Vector b) TFGRAFT_INLINE_LAMBDA { return at_most(a, b); })[0];
  const float high = across_lanes(highs, [](Vector a, Vector b) TFGRAFT_INLINE_LAMBDA { return at_least(a, b); })[0];
  const float scale = (high / UINT8_MAX) - (low / UINT8_MAX);
  const Vector factor = broadcast(scale >= __FLT_MIN__ ? 1 / scale : 0);
  const Vector zero = factor * -low;
  for_each_vector(count, [&](int64_t first, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
    store_bytes(out + first, clamped((numbers_at(first, lanes) * factor) + zero, kRangeOfByte), lanes);
  });
  return {sum_of_lanes(from_bits(differences)) == 0 ? scale : NAN, low};
}

void dequantize(const uint8_t* in, float* out, int64_t count, Quantization quantization) {
  const Vector zero = broadcast(static_cast<float>(quantization.zero_point));
  for_each_vector(count, [=](int64_t first, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
    store(out + first, (load_bytes(in + first, lanes) - zero) * quantization.scale, lanes);
  });
}

}  // namespace tfgraft::native::TFGRAFT_ISA
