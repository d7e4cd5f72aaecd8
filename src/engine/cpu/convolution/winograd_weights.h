#pragma once

#include "engine/cpu/builder.h"
#include "engine/cpu/convolution/winograd_tiling.h"
#include "engine/cpu/products/product_tasks.h"

namespace tfgraft::native {

/// The transformed filter: a packed matrix of [channels in, channels out] for each point of a tile, in floats or int16.
class WinogradWeights {
 public:
  /// No call of `multiply` has more rows.
  static constexpr int64_t kMostRows = 96;

  WinogradWeights(Builder& builder, const View& filter, const WinogradTiling& tiling);

  int64_t panels() const { return panels_.count(); }
  int64_t bytes() const { return points_ * floats_each() * width_of(Type::Float32); }

  /// Multiplies rows of `left` by some panels of a point's matrix. It uses `Scratch::Windows`.
  void multiply(int64_t point, Range panels, const float* left, std::span<const int64_t> row_offsets, float* out) const;

 private:
  int64_t padded_columns() const { return panels_.first_column(panels_.count()); }
  /// In int16, a point's panels are followed by the scales of its columns.
  int64_t floats_each() const { return (steps_ + (is_int16_ ? 1 : 0)) * padded_columns(); }
  const float* find_factors(Builder& builder, const View& filter) const;
  /// Puts pairs of int16 in the place of the matrix's first rows, and writes the scales.
  void round(std::vector<float>& matrix, float* scales) const;

  const Kernels* kernels_;
  bool is_int16_;
  int64_t points_;
  int64_t channels_in_;
  int64_t channels_out_;
  /// The rows of a packed matrix.
  int64_t steps_;
  Panels panels_;
  /// For int16: one for each channel of the input, as `RowRounding` takes them.
  const float* factors_ = nullptr;
  const float* packed_ = nullptr;
};

}  // namespace tfgraft::native
