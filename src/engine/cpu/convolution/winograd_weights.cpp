#include "engine/cpu/convolution/winograd_weights.h"

#include <cstring>

namespace tfgraft::native {

WinogradWeights::WinogradWeights(Builder& builder, const View& filter, const WinogradTiling& tiling)
    : kernels_(&builder.kernels()),
      is_int16_(tiling.is_int16()),
      points_(tiling.points()),
      channels_in_(filter.sizes[2]),
      channels_out_(filter.sizes[3]),
      steps_(is_int16_ ? divide_up(channels_in_, 2) : channels_in_),
      panels_(channels_out_, *kernels_) {
  if (is_int16_) factors_ = find_factors(builder, filter);
  const float* taps = builder.constant_floats(filter);
  const auto pack = [&](float* all) {
    parallel_for(builder.workers(), points_, [&](int64_t point) {
      float* out = all + (point * floats_each());
      std::vector<float> matrix(channels_in_ * channels_out_);
      tiling.transform_filter(taps, std::ssize(matrix), point, matrix.data());
      if (is_int16_) round(matrix, out + (steps_ * padded_columns()));
      for (int64_t panel = 0; panel < panels_.count(); ++panel) {
        const int64_t column = panels_.first_column(panel);
        kernels_->pack({matrix.data() + column, channels_out_, 1}, steps_, panels_.columns(panel),
                       out + (column * steps_));
      }
    });
  };
  const PackedForm::Kind kind = is_int16_ ? PackedForm::Kind::WinogradPairs : PackedForm::Kind::WinogradPoints;
  packed_ = builder.find_or_pack<float>({filter}, {kind, filter, tiling.form()}, points_ * floats_each(), pack);
}

/// A channel takes the largest of its taps' factors.
const float* WinogradWeights::find_factors(Builder& builder, const View& filter) const {
  const NarrowWeights* narrow = builder.narrow(filter);
  const std::span<const float> of_taps = narrow ? narrow->depth_factors() : std::span<const float>();
  const PackedForm form{PackedForm::Kind::WinogradFactors, filter};
  return builder.find_or_pack<float>({filter}, form, channels_in_, [&](float* out) {
    std::fill_n(out, channels_in_, of_taps.empty() ? 1 : 0);
    for (int64_t i = 0; i < std::ssize(of_taps); ++i)
      out[i % channels_in_] = std::max(out[i % channels_in_], of_taps[i]);
  });
}

void WinogradWeights::round(std::vector<float>& matrix, float* scales) const {
  std::vector<int16_t> pairs(2 * steps_ * channels_out_);
  std::vector<float> column(channels_in_);
  std::fill_n(scales, padded_columns(), 0);
  for (int64_t j = 0; j < channels_out_; ++j) {
    for (int64_t k = 0; k < channels_in_; ++k)
      column[k] = factors_[k] == 0 ? 0 : matrix[(k * channels_out_) + j] / factors_[k];
    scales[j] = round_column_to_int16(column);
    for (int64_t k = 0; k < channels_in_; ++k)
      pairs[(2 * ((k / 2 * channels_out_) + j)) + (k % 2)] = static_cast<int16_t>(column[k]);
  }
  std::memcpy(matrix.data(), pairs.data(), pairs.size() * sizeof(int16_t));
}

void WinogradWeights::multiply(int64_t point, Range panels, const float* left, std::span<const int64_t> row_offsets,
                               float* out) const {
  const float* matrix = packed_ + (point * floats_each());
  const int64_t rows = std::ssize(row_offsets);
  const Segment channels{0, channels_in_};
  const auto product_of = [&](int64_t panel) {
    const int64_t column = panels_.first_column(panel);
    const float* right = matrix + (column * steps_);
    const int64_t floats = steps_ * panels_.padded_columns(panel);
    return PanelProduct{.left = left,
                        .row_offsets = row_offsets.data(),
                        .rows = rows,
                        .segments = &channels,
                        .segment_count = 1,
                        .right = right,
                        .columns = panels_.columns(panel),
                        .out = out + column,
                        .out_stride = channels_out_,
                        .upcoming = right + floats,
                        .upcoming_count = floats,
                        .column_scales = is_int16_ ? matrix + (steps_ * padded_columns()) + column : nullptr};
  };
  if (!is_int16_) {
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) kernels_->multiply(product_of(panel));
    return;
  }
  const int64_t stride = stride_of_pairs(steps_);
  char* rounded = thread_scratch(Scratch::Windows, rows * stride * width_of(Type::Float32));
  std::array<float, kMostRows> scales;
  std::array<int64_t, kMostRows> offsets;
  for (int64_t row = 0; row < rows; ++row) offsets[row] = row * stride;
  kernels_->round_to_int16({left, row_offsets.data(), rows, &channels, 1, factors_,
                            reinterpret_cast<uint16_t*>(rounded), 2 * stride, scales.data()});
  const bool lacks_scales = std::any_of(scales.data(), scales.data() + rows, [](float x) { return std::isnan(x); });
  const Segment pairs{0, steps_};
  for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
    PanelProduct in_floats = product_of(panel);
    in_floats.row_scales = scales.data();
    PanelProduct in_pairs = in_floats;
    in_pairs.left = reinterpret_cast<const float*>(rounded);
    in_pairs.row_offsets = offsets.data();
    in_pairs.segments = &pairs;
    kernels_->multiply_int16(in_pairs);
    if (lacks_scales) kernels_->multiply_unrounded(in_floats, factors_);
  }
}

}  // namespace tfgraft::native
