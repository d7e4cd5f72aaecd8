// Eigen transforms lengths with small factors, and the others are reduced to those. pocketfft would do both, but Debian
// 12 does not package it.
#pragma once

#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>
#include <unsupported/Eigen/FFT>
#include <vector>

#include "engine/plan/layout.h"
#include "engine/system/pool.h"

namespace tfgraft::native {

/// Calls `task(begin, end)` on ranges of the rows. Each range sets up a transform, so a thread gets only one.
inline void share_transforms(Workers threads, int64_t rows, int64_t length,
                             const std::function<void(int64_t, int64_t)>& task) {
  constexpr int64_t kFewestPointsInShare = 8192;
  const int64_t shares = std::min<int64_t>({threads.count, rows, divide_up(rows * length, kFewestPointsInShare)});
  parallel_for(threads, shares, [&](int64_t i) { task(rows * i / shares, rows * (i + 1) / shares); });
}

/// The discrete Fourier transform of one length, in O(n log n) for any length. It has scratch memory, so each thread
/// needs its own.
template <class Real>
class Fourier {
 public:
  using Complex = std::complex<Real>;

  explicit Fourier(int64_t length) : length_(length) {
    fft_.SetFlag(Eigen::FFT<Real>::HalfSpectrum);
    if (!suits_eigen(length)) prepare_chirp();
  }

  /// `in` and `out` do not overlap.
  void forward(const Complex* in, Complex* out) {
    if (chirp_.empty()) return fft_.fwd(out, in, length_);
    // Bluestein: since jk = (j² + k² - (k - j)²) / 2, the transform is a convolution with a chirp, which may be padded.
    const int64_t padded = std::ssize(filter_);
    std::fill(std::transform(in, in + length_, chirp_.begin(), signal_.begin(), std::multiplies()), signal_.end(), 0);
    fft_.fwd(spectrum_.data(), signal_.data(), padded);
    for (int64_t i = 0; i < padded; ++i) spectrum_[i] = std::conj(spectrum_[i] * filter_[i]);
    fft_.fwd(signal_.data(), spectrum_.data(), padded);
    for (int64_t i = 0; i < length_; ++i) out[i] = std::conj(signal_[i]) * chirp_[i] / static_cast<Real>(padded);
  }

  /// Writes the first length / 2 + 1 bins.
  void forward(const Real* in, Complex* out) {
    if (chirp_.empty()) return fft_.fwd(out, in, length_);
    const std::vector<Complex> signal(in, in + length_);
    std::vector<Complex> bins(length_);
    forward(signal.data(), bins.data());
    std::copy_n(bins.begin(), (length_ / 2) + 1, out);
  }

 private:
  /// Eigen's time grows with each prime factor of the length, and it cannot take a length of 1.
  static bool suits_eigen(int64_t length) {
    constexpr int kLargestFactor = 31;
    if (length == 1) return false;
    for (int factor = 2; factor <= kLargestFactor; ++factor) {
      while (length % factor == 0) length /= factor;
    }
    return length == 1;
  }

  void prepare_chirp() {
    const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length_)));
    signal_.resize(padded);
    spectrum_.resize(padded);
    filter_.resize(padded);
    for (int64_t i = 0; i < length_; ++i) {
      const double half_turns = static_cast<double>(i * i % (2 * length_)) / static_cast<double>(length_);
      chirp_.emplace_back(std::polar(1.0, -std::numbers::pi * half_turns));
      signal_[i] = signal_[(padded - i) % padded] = std::conj(chirp_[i]);
    }
    fft_.fwd(filter_.data(), signal_.data(), padded);
  }

  int64_t length_;
  Eigen::FFT<Real> fft_;
  /// These four are empty if the length suits Eigen.
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
  std::vector<Complex> signal_;
  std::vector<Complex> spectrum_;
};

}  // namespace tfgraft::native
