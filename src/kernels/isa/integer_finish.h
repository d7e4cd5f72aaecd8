// From a layer's integer sums to its results. Nothing here is a fused multiply-add, which the baseline lacks, so every
// instruction set rounds alike.
#pragma once

#include "kernels/integers.h"
#include "kernels/isa/bytes.h"

namespace tfgraft::native::TFGRAFT_ISA {

/// For some vectors of columns, of which only the last may be partly used. All scales and zero points are folded into
/// sum * factor + offset, in units of the output.
template <int Vectors>
class RowFinisher {
 public:
  RowFinisher(const IntegerResult& result, int64_t first_column, int64_t columns)
      : result_(result), first_column_(first_column), columns_(columns) {
    const Quantization out = result.out.quantization;
    const Quantization residual = result.residual.quantization;
    const auto in_units_of_output = [&](auto real) { return (real / out.scale) + static_cast<float>(out.zero_point); };
    for (int j = 0; j < Vectors; ++j) {
      const int64_t column = first_column + (j * kLanes);
      const int64_t lanes = lanes_of(j, columns);
      const Vector scale = load(result.scales + column, lanes) * result.input.scale;
      const Vector bias = result.bias ? load(result.bias + column, lanes) : Vector{};
      weight_sums_[j] = result.weight_sums ? load(result.weight_sums + column, lanes) : Vector{};
      factors_[j] = scale / out.scale;
      offsets_[j] = in_units_of_output(bias - (weight_sums_[j] * scale * static_cast<float>(result.input.zero_point)) -
                                       (residual.scale * static_cast<float>(residual.zero_point)));
      // An unused lane gives the zero point, which widens no extremes.
      offsets_[j] = only_first_lanes(offsets_[j], lanes, static_cast<float>(out.zero_point));
    }
    residual_factor_ = residual.scale / out.scale;
    clamp_ = {in_units_of_output(result.clamp.low), in_units_of_output(result.clamp.high)};
    if (result.out.are_bytes) clamp_ = {within_a_byte(clamp_.low), within_a_byte(clamp_.high)};
  }

  /// `sums_of` takes a row, the number of a vector, and its lanes. `row_scales` may be null.
  TFGRAFT_INLINE void finish(Range rows, const RowScale* row_scales, auto sums_of) const {
    if (columns_ < Vectors * kLanes) return finish_columns(rows, row_scales, sums_of, columns_);
    finish_columns(rows, row_scales, sums_of, Vectors * kLanes);
  }

  /// Asks for the lines that `finish` needs for these rows.
  TFGRAFT_INLINE void prefetch(Range rows) const {
    prefetch(rows, result_.out);
    if (result_.residual.data) prefetch(rows, result_.residual);
  }

 private:
  TFGRAFT_INLINE void prefetch(Range rows, const Numbers& numbers) const {
    const int64_t width = numbers.are_bytes ? 1 : sizeof(float);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const char* start = numbers.data + (((row * result_.out_stride) + first_column_) * width);
      for (int64_t at = 0; at < Vectors * kLanes * width; at += kCacheLine) __builtin_prefetch(start + at);
    }
  }

  static float within_a_byte(float x) { return clamped(broadcast(x), {0, UINT8_MAX})[0]; }
  TFGRAFT_INLINE static int64_t lanes_of(int vector, int64_t columns) {
    return vector < Vectors - 1 ? kLanes : columns - (vector * kLanes);
  }

  TFGRAFT_INLINE void finish_columns(Range rows, const RowScale* row_scales, auto sums_of, int64_t columns) const {
    // Copies, which no store can change, stay in registers.
    const RowFinisher own = *this;
    const Numbers residual = result_.residual;
    const Numbers out = result_.out;
    const int64_t stride = result_.out_stride;
    Vector lows = broadcast(INFINITY);
    Vector highs = broadcast(-INFINITY);
    for (int64_t row = rows.begin, at = (row * stride) + first_column_; row < rows.end; ++row, at += stride) {
      Vector values[Vectors];
      // Calls `visit(a value, its number, its lanes)`.
      const auto for_each = [&](auto visit) TFGRAFT_INLINE_LAMBDA {
        TFGRAFT_UNROLL
        for (int j = 0; j < Vectors; ++j) visit(values[j], j, lanes_of(j, columns));
      };
      for_each([&](Vector& x, int j, int64_t lanes) TFGRAFT_INLINE_LAMBDA { x = sums_of(row, j, lanes); });
      if (row_scales) {
        for_each([&, scale = row_scales[row]](Vector& x, int j, int64_t /*lanes*/)
                     TFGRAFT_INLINE_LAMBDA { x = (x * scale.scale) + (own.weight_sums_[j] * scale.low); });
      }
      for_each([&](Vector& x, int j, int64_t /*lanes*/)
                   TFGRAFT_INLINE_LAMBDA { x = (x * own.factors_[j]) + own.offsets_[j]; });
      if (residual.data && residual.are_bytes) {
        for_each([&](Vector& x, int j, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
          x += own.residual_factor_ * load_bytes(reinterpret_cast<uint8_t*>(residual.data) + at + (j * kLanes), lanes);
        });
      } else if (residual.data) {
        for_each([&](Vector& x, int j, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
          x += own.residual_factor_ * load(reinterpret_cast<float*>(residual.data) + at + (j * kLanes), lanes);
        });
      }
      if (out.are_bytes) {
        for_each([&](Vector& x, int /*j*/, int64_t /*lanes*/) TFGRAFT_INLINE_LAMBDA {
          lows = at_most(lows, x);
          highs = at_least(highs, x);
          x = clamped(x, own.clamp_);
        });
        store_bytes(reinterpret_cast<uint8_t*>(out.data) + at, values, columns);
      } else {
        for_each([&](Vector& x, int j, int64_t lanes) TFGRAFT_INLINE_LAMBDA {
          store(reinterpret_cast<float*>(out.data) + at + (j * kLanes), clamped(x, own.clamp_), lanes);
        });
      }
    }
    if (Extremes* seen = result_.seen) {
      store(seen->lows, at_most(load(seen->lows), lows));
      store(seen->highs, at_least(load(seen->highs), highs));
    }
  }

  Vector factors_[Vectors];
  Vector offsets_[Vectors];
  Vector weight_sums_[Vectors];
  const IntegerResult& result_;
  int64_t first_column_;
  int64_t columns_;
  float residual_factor_;
  Clamp clamp_;
};

}  // namespace tfgraft::native::TFGRAFT_ISA
