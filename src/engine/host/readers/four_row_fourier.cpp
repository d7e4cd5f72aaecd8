// A real row of 2n samples is read as n complex ones, transformed, and then separated into the bins of the real row.

#include "engine/host/readers/four_row_fourier.h"

#include <bit>
#include <cstring>
#include <numbers>

namespace tfgraft::native {
namespace {

/// Transposes four vectors of four floats.
template <class Lanes>
std::array<Lanes, 4> transposed_lanes(Lanes a, Lanes b, Lanes c, Lanes d) {
  const Lanes ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
  const Lanes cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5);
  const Lanes ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
  const Lanes cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
  return {__builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5), __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7),
          __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5), __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7)};
}

}  // namespace

bool FourRowFourier::takes(int64_t length) {
  // Longer rows come few at a time, and four of them would not stay in the cache.
  constexpr int64_t kLongest = 8192;
  return length >= 4 && length <= kLongest && std::has_single_bit(static_cast<uint64_t>(length));
}

FourRowFourier::FourRowFourier(int64_t length) : count_(length / 2), points_(count_ + 1), spare_(count_ + 1) {
  for (int64_t i = 0; i < length / 4; ++i)
    roots_.emplace_back(std::polar(1.0, -std::numbers::pi * static_cast<double>(i) / static_cast<double>(count_)));
  for (int64_t i = 0; i < count_; ++i) roots_.push_back(roots_[i] * std::complex<float>(0, -1));
}

void FourRowFourier::forward(const std::array<const float*, kRows>& in,
                             const std::array<std::complex<float>*, kRows>& out) {
  for (int64_t i = 0; i < count_; i += 2) {
    const auto load = [&](int row) {
      Lanes samples;
      std::memcpy(&samples, in[row] + (2 * i), sizeof(samples));
      return samples;
    };
    const auto [a, b, c, d] = transposed_lanes(load(0), load(1), load(2), load(3));
    points_[i] = {a, b};
    points_[i + 1] = {c, d};
  }
  transform_halves();
  separate_halves();
  const Point* bins = points_.data();
  for (int64_t i = 0; i < count_; i += 2) {
    const auto rows = transposed_lanes(bins[i].real, bins[i].imaginary, bins[i + 1].real, bins[i + 1].imaginary);
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) std::memcpy(static_cast<void*>(out[row] + i), &rows[row], sizeof(Lanes));
  }
  for (int row = 0; row < kRows; ++row) out[row][count_] = {bins[count_].real[row], bins[count_].imaginary[row]};
}

// Stockham's algorithm. Before a pass there are `stride` interleaved transforms left to do, and the pass splits each
// into four of a quarter the length. It writes to the other buffer, so that the bins end up in order.
void FourRowFourier::transform_halves() {
  const int64_t quarter = count_ / 4;
  int64_t stride = 1;
  for (; stride <= quarter; stride *= 4) {
    for (int64_t first = 0; first < quarter; first += stride) {
      const std::array<std::complex<float>, 3> turns = {roots_[2 * first], roots_[4 * first], roots_[6 * first]};
      const Point* in = points_.data() + first;
      Point* out = spare_.data() + (4 * first);
      for (int64_t i = 0; i < stride; ++i) {
        const Point even_sum = in[i] + in[i + (2 * quarter)];
        const Point even_difference = in[i] - in[i + (2 * quarter)];
        const Point odd_sum = in[i + quarter] + in[i + (3 * quarter)];
        const Point odd_difference = (in[i + quarter] - in[i + (3 * quarter)]).times_minus_i();
        out[i] = even_sum + odd_sum;
        out[i + stride] = (even_difference + odd_difference) * turns[0];
        out[i + (2 * stride)] = (even_sum - odd_sum) * turns[1];
        out[i + (3 * stride)] = (even_difference - odd_difference) * turns[2];
      }
    }
    points_.swap(spare_);
  }
  if (stride == count_) return;
  // Transforms of length two are left.
  for (Point *a = points_.data(), *b = a + stride, *end = b; a != end; ++a, ++b) {
    const Point difference = *a - *b;
    *a = *a + *b;
    *b = difference;
  }
}

// The even samples were the real parts, and the odd samples the imaginary ones. Each half's transform is its own mirror
// image, conjugated, which tells the two apart.
void FourRowFourier::separate_halves() {
  Point* bins = points_.data();
  bins[count_] = bins[0];
  for (int64_t i = 0; i <= count_ / 2; ++i) {
    const Point mirrored = bins[count_ - i].conjugate();
    const Point sum = bins[i] + mirrored;
    const Point even = {sum.real * 0.5F, sum.imaginary * 0.5F};
    const Point odd = (bins[i] - mirrored).times_minus_i() * (roots_[i] * 0.5F);
    bins[i] = even + odd;
    bins[count_ - i] = (even - odd).conjugate();
  }
}

}  // namespace tfgraft::native
