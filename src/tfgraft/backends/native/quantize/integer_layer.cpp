#include "tfgraft/backends/native/quantize/integer_layer.h"

namespace tfgraft::lowering {
namespace {

std::vector<double> squares_along_depth(const WeightMatrix& matrix) {
  const std::span<const float> weights = matrix.weights.as<float>();
  std::vector<double> squares(matrix.depth());
  for (int64_t column = 0; column < matrix.channels.size; ++column)
    matrix.for_each_in_column(column, [&](int64_t k, int64_t at) { squares[k] += double{weights[at]} * weights[at]; });
  return squares;
}

std::vector<double> squares_of(const std::vector<float>& magnitudes) {
  std::vector<double> squares;
  for (const double magnitude : magnitudes) squares.push_back(magnitude * magnitude);
  return squares;
}

/// Rounding the weights shifts each output's mean, since the inputs' means are not zero. The bias takes that back.
Tensor corrected_bias(const Tensor& bias, const WeightMatrix& matrix, const NarrowWeight& narrow,
                      const LayerGeometry& geometry, const LayerCalibration& inputs) {
  const Tensor widened = widen(narrow, matrix.weights.dims());
  const std::span<const float> rounded = widened.as<float>();
  const std::span<const float> weights = matrix.weights.as<float>();
  std::vector<double> means(matrix.depth());
  return Tensor::build<float>({matrix.channels.size}, [&](std::span<float> out) {
    for (int64_t column = 0; column < matrix.channels.size; ++column) {
      if (column % geometry.columns_of_group == 0) {
        for (int64_t k = 0; k < std::ssize(means); ++k) means[k] = inputs.means.at(geometry.input_of(k, column));
      }
      double sum = bias ? bias.as<float>()[column] : 0;
      matrix.for_each_in_column(column, [&](int64_t k, int64_t at) { sum += means[k] * (weights[at] - rounded[at]); });
      out[column] = static_cast<float>(sum);
    }
  });
}

}  // namespace

LayerGeometry::LayerGeometry(const Draft& draft, const WeightUse& use)
    : is_dense(draft.as<step::Dense>(use.readers.front()) != nullptr) {
  const int64_t columns = use.matrix.channels.size;
  if (is_dense) {
    input_channels = channels_of_group = segment_length = use.matrix.depth();
    columns_of_group = columns;
    return;
  }
  const Ints& filter = use.matrix.weights.dims();
  const step::Convolution& convolution = *draft.as<step::Convolution>(use.readers.front());
  const Dim channels = draft.values[convolution.layer.x].dims.back();
  if (!channels.is_number() || filter.size() < 3) return;
  channels_of_group = convolution.is_depthwise ? 1 : filter[filter.size() - 2];
  const int64_t groups = channels.number() / channels_of_group;
  if (groups == 0 || channels.number() % channels_of_group != 0 || columns % groups != 0) return;
  input_channels = channels.number();
  columns_of_group = columns / groups;
  const bool is_dilated =
      !convolution.sliding.dilations.empty() && convolution.sliding.dilations.at(filter.size() - 2) > 1;
  segment_length = channels_of_group * (groups > 1 || is_dilated ? 1 : filter[filter.size() - 3]);
}

IntegerForm integer_form(const Draft& draft, const WeightUse& use, LayerType type, const LayerCalibration& inputs,
                         bool quantizes_rows) {
  if (type == LayerType::Int8) {
    if (std::optional<NarrowWeight> exact = as_exact_int8(use.matrix)) return {std::move(*exact)};
  }
  const LayerGeometry geometry(draft, use);
  IntegerRounding rounding{type == LayerType::CoarseInt8 ? native::SumLength::Eight : native::SumLength::Two,
                           geometry.segment_length};
  if (quantizes_rows && geometry.is_dense) {
    rounding.factors = inputs ? smoothing_factors(squares_of(inputs.magnitudes), squares_along_depth(use.matrix))
                              : evening_factors(use.matrix);
  }
  IntegerForm form{round_to_int8(use.matrix, rounding)};
  const native::Layer& layer = *draft[use.readers.front()].layer();
  const Tensor bias = layer.bias ? draft.values[*layer.bias].constant : Tensor();
  if (inputs) form.bias = corrected_bias(bias, use.matrix, form.weights, geometry, inputs);
  return form;
}

}  // namespace tfgraft::lowering
