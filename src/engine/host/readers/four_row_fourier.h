#pragma once

#include <array>
#include <complex>
#include <vector>

namespace tfgraft::native {

/// The transform of a short-time spectrum: real rows whose length is a power of two. Four rows go through at once, one
/// in each lane of a vector, which is several times as fast as Eigen's scalar code. Each thread needs its own.
class FourRowFourier {
 public:
  static constexpr int kRows = 4;

  static bool takes(int64_t length);
  explicit FourRowFourier(int64_t length);

  /// Writes the first length / 2 + 1 bins of each row. A row may be given more than once.
  void forward(const std::array<const float*, kRows>& in, const std::array<std::complex<float>*, kRows>& out);

 private:
  using Lanes = float __attribute__((vector_size(kRows * sizeof(float))));
  struct Point;

  void transform_halves();
  void separate_halves();

  /// Half the length.
  int64_t count_;
  /// The powers of the length's root of unity, for three quarters of a turn.
  std::vector<std::complex<float>> roots_;
  std::vector<Point> points_;
  std::vector<Point> spare_;
};

/// A complex number of each row.
struct FourRowFourier::Point {
  Lanes real;
  Lanes imaginary;

  Point operator+(Point other) const { return {real + other.real, imaginary + other.imaginary}; }
  Point operator-(Point other) const { return {real - other.real, imaginary - other.imaginary}; }
  Point operator*(std::complex<float> factor) const {
    return {(real * factor.real()) - (imaginary * factor.imag()), (real * factor.imag()) + (imaginary * factor.real())};
  }
  Point times_minus_i() const { return {imaginary, -real}; }
  Point conjugate() const { return {real, -imaginary}; }
};

}  // namespace tfgraft::native
