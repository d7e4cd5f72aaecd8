// A convolution reads bytes whose scale is calibrated, so that they can stay bytes from layer to layer. A dense layer
// quantises each row over its own range, which is more exact, and so does a convolution whose samples were not finite.
// Where the model quantises a layer's input itself, the layer reads those bytes.
#include "tfgraft/backends/native/quantize/narrower.h"

#include <cmath>

#include "tfgraft/backends/native/lower/assembly.h"
#include "tfgraft/backends/native/quantize/byte_flow.h"
#include "tfgraft/backends/native/quantize/integer_layer.h"
#include "tfgraft/backends/native/quantize/observations.h"
#include "tfgraft/support/error.h"

namespace tfgraft::lowering {
namespace {

/// A weight that is read from a file on demand may be dropped again, and the engine needs it to stay.
Draft with_own_constants(Draft draft) {
  for (DraftValue& value : draft.values) {
    const Tensor& constant = value.constant;
    if (constant && constant.is_plain())
      value.constant = Tensor::from_bytes(constant.dtype(), constant.dims(), std::string(constant.bytes()));
  }
  return draft;
}

bool has_trusted_range(const DraftStep& step) {
  const auto* quantize = step.as<step::Quantize>();
  return (quantize && quantize->trusted_range) || (integers_of(step) && integers_of(step)->trusted_range);
}

/// For a type that may round its data.
native::Arithmetic rounding_arithmetic_of(LayerType type) {
  if (type == LayerType::Tf32Products) return native::Tf32Arithmetic();
  if (type == LayerType::Float16Products) return native::Float16Arithmetic();
  if (type == LayerType::Int16) return native::Int16Arithmetic();
  return native::BFloat16Arithmetic();
}

class DraftNarrower : public ClusterNarrower {
 public:
  DraftNarrower(Draft draft, native::DeviceKind device)
      : draft_(with_own_constants(std::move(draft))),
        uses_(find_weights(draft_)),
        calibrations_(uses_.size()),
        engine_(device) {
    for (const DraftStep& step : draft_.steps()) {
      if (const auto* dequantize = step.as<step::Dequantize>())
        quantizations_[step.result()] = {dequantize->quantization};
    }
    store_narrow_where_exact(draft_);
    list_layers();
  }

  std::vector<LayerCalibration> observe(const std::vector<Inputs>& batches) override {
    std::vector<const WeightUse*> observed;
    for (const WeightUse& use : uses_) observed.push_back(can_multiply_integers(use) ? &use : nullptr);
    return observe_layers(draft_, observed, batches, engine_);
  }

  void calibrate(const std::vector<LayerCalibration>& calibrations) override {
    for (size_t i = 0; i < uses_.size(); ++i) {
      const LayerCalibration& own = calibrations.at(i);
      if (!own) continue;
      if (!can_multiply_integers(uses_[i]) || std::ssize(own.means) != LayerGeometry(draft_, uses_[i]).input_channels)
        throw BadInput("--plan: the calibration of '{}' is that of another layer", layers_[i].node);
      const native::Layer& layer = layer_of(uses_[i]);
      if (own.data) set_byte_scale(layer.x, *own.data);
      if (own.residual && layer.residual) set_byte_scale(*layer.residual, *own.residual);
    }
    calibrations_ = calibrations;
    list_layers();
  }

  const std::vector<NarrowableLayer>& layers() const override { return layers_; }
  bool suits_this_machine(LayerType type) const override { return engine_.gains_from(type); }

  NarrowWeight stored_weights(size_t layer, LayerType type) override { return form_of(layer, type).weights; }
  void borrow_weights(size_t layer, LayerType type, NarrowWeight weights) override {
    forms_[{layer, type}] = {std::move(weights)};
  }

  Artifact compile(const LayerPrecisions& precisions) override {
    const Draft draft = draft_with(precisions);
    if (std::ranges::none_of(draft.steps(), has_trusted_range)) return artifact_of(draft);
    // The same weights, in layers that compute in float32.
    Draft uncalibrated = draft_;
    for (const WeightUse& use : uses_) uncalibrated.values[use.value] = draft.values[use.value];
    return artifact_of(draft, &uncalibrated);
  }

  std::vector<std::vector<Tensor>> run(const LayerPrecisions& precisions, const std::vector<Inputs>& batches) override {
    return smooth_outputs(draft_with(precisions), batches, engine_);
  }

  std::vector<LayerTimes> time(const std::vector<LayerPrecisions>& forms, const Inputs& inputs) override {
    std::vector<Draft> drafts;
    for (const LayerPrecisions& precisions : forms) drafts.push_back(draft_with(precisions));
    std::vector<LayerTimes> all;
    for (TrialEngine::Times& times : engine_.time(drafts, inputs)) {
      LayerTimes& own = all.emplace_back(LayerTimes{times.seconds});
      for (const WeightUse& use : uses_) {
        double& seconds = own.layer_seconds.emplace_back(0);
        for (const int reader : use.readers) seconds += times.node_seconds[draft_[reader].node];
      }
    }
    return all;
  }

 private:
  const native::Layer& layer_of(const WeightUse& use) const { return *draft_[use.readers.front()].layer(); }

  void set_byte_scale(ValueId value, const ByteScale& bytes) {
    calibrated_[source_of(value, draft_)] = {{bytes.scale, bytes.zero_point},
                                             native::TrustedRange{bytes.lowest, bytes.highest, bytes.least_peak}};
  }

  bool can_multiply_integers(const WeightUse& use) const {
    if (!use.is_of_one_layer || use.matrix.depth() > native::kMostIntegerDepth) return false;
    const std::optional<ValueId> bias = layer_of(use).bias;
    const bool has_finite_bias = !bias || std::isfinite(largest_magnitude(draft_.values[*bias].constant));
    return has_finite_bias && LayerGeometry(draft_, use).input_channels > 0;
  }

  bool reads_bytes(const WeightUse& use) const {
    const int source = source_of(layer_of(use).x, draft_);
    return quantizations_.contains(source) || (calibrated_.contains(source) && !LayerGeometry(draft_, use).is_dense);
  }

  LayerTypes types_of(const WeightUse& use) const {
    // With fewer weights in a column or a row, its scale takes more than int8 saves.
    constexpr int64_t kLeastDepth = 4;
    const float peak = largest_magnitude(use.matrix.weights);
    LayerTypes types{LayerType::Float32};
    if (!(peak <= kLargestBFloat16)) return types;
    const bool is_product =
        use.is_of_one_layer && use.matrix.depth() >= kLeastDepth && !LayerGeometry(draft_, use).is_depthwise();
    const bool has_tensor_cores = is_product && engine_.device() == native::DeviceKind::Cuda;
    if (has_tensor_cores) types.push_back(LayerType::Tf32Products);
    // What is stored narrow already stays so in float32.
    const DraftValue& value = draft_.values[use.value];
    if (!value.narrow && peak <= kLargestFloat16) {
      if (value.weight) types.push_back(LayerType::Float16);
      if (has_tensor_cores) types.push_back(LayerType::Float16Products);
    }
    // Evening out larger weights could overflow.
    constexpr float kLargestEvened = 1e30F;
    const bool suits_scales = peak <= kLargestEvened && engine_.device() == native::DeviceKind::Cpu;
    const bool is_int8_already = value.narrow && value.narrow->bytes.size() < 2 * use.matrix.weights.size();
    if (is_product && suits_scales && !is_int8_already) types.push_back(LayerType::Int16);
    if (value.weight && !value.narrow) {
      types.push_back(LayerType::BFloat16);
      if (is_product) types.push_back(LayerType::BFloat16Products);
    }
    if (value.weight && use.matrix.depth() >= kLeastDepth && use.matrix.channels.size >= kLeastDepth)
      types.push_back(LayerType::Int8Weights);
    if (can_multiply_integers(use)) {
      const bool is_depthwise = LayerGeometry(draft_, use).is_depthwise();
      if (!is_depthwise || reads_bytes(use)) types.push_back(LayerType::Int8);
      if (!is_depthwise) types.push_back(LayerType::CoarseInt8);
    }
    // Any other step would hold them as floats.
    const auto reads_int4 = [&](int reader) { return draft_[reader].is_any_of<step::Dense, step::Gather>(); };
    if (value.weight && suits_scales && use.matrix.depth() % native::kInt4Group == 0 &&
        use.matrix.channels.size >= kLeastDepth && std::ranges::all_of(use.readers, reads_int4))
      types.push_back(LayerType::Int4Weights);
    return types;
  }

  void list_layers() {
    layers_.clear();
    for (size_t i = 0; i < uses_.size(); ++i) {
      const WeightUse& use = uses_[i];
      const DraftStep& step = draft_[use.readers.front()];
      layers_.push_back({step.node, use.matrix.weights.size(), types_of(use), step.as<step::Dense>() != nullptr});
      for (const int reader : use.readers) layers_.back().readers.push_back(draft_[reader].node);
      layers_.back().knows_its_inputs = calibrations_[i] || (can_multiply_integers(use) && reads_bytes(use));
      layers_.back().values = use.matrix.weights;
    }
  }

  IntegerForm make_form(size_t layer, LayerType type) const {
    const WeightUse& use = uses_[layer];
    if (type == LayerType::Int16) return {round_to_int16(use.matrix)};
    if (type == LayerType::Int4Weights) return {round_to_int4(use.matrix)};
    if (with_float32_arithmetic(type) == LayerType::Float16)
      return {round_to_16_bits(use.matrix.weights, native::Encoding::Float16)};
    if (with_float32_arithmetic(type) == LayerType::BFloat16)
      return {round_to_16_bits(use.matrix.weights, native::Encoding::BFloat16)};
    if (type == LayerType::Int8Weights) {
      std::optional<NarrowWeight> exact = as_exact_int8(use.matrix);
      return {exact ? std::move(*exact) : round_to_int8(use.matrix, {.factors = evening_factors(use.matrix)})};
    }
    return integer_form(draft_, use, type, calibrations_[layer], !reads_bytes(use));
  }

  const IntegerForm& form_of(size_t layer, LayerType type) {
    if (!forms_.contains({layer, type})) forms_[{layer, type}] = make_form(layer, type);
    return forms_[{layer, type}];
  }

  Draft draft_with(const LayerPrecisions& precisions) {
    Draft draft = draft_;
    std::vector<int> reading_bytes;
    for (size_t i = 0; i < uses_.size(); ++i) {
      const LayerType type = precisions.types.at(i);
      if (type == LayerType::Float32) continue;
      const WeightUse& use = uses_[i];
      if (may_round_data(type))
        draft.edit(use.readers.front(),
                   [&](DraftStep& step) { step.layer()->arithmetic = rounding_arithmetic_of(type); });
      // A constant that is too small to be a weight stays float32 in the program, and the GPU rounds its own copy.
      if (type == LayerType::Tf32Products || (type == LayerType::Float16Products && !draft.values[use.value].weight))
        continue;
      const IntegerForm& form = form_of(i, type);
      draft.values[use.value].narrow = form.weights;
      if (computes_in_float32(type)) {
        draft.values[use.value].widens_at_load = precisions.widens_at_load && use.is_multiplied;
        continue;
      }
      if (may_round_data(type)) continue;
      native::Layer layer = layer_of(use);
      layer.arithmetic = native::IntegerArithmetic{LayerGeometry(draft_, use).segment_length};
      if (reads_bytes(use)) reading_bytes.push_back(use.readers.front());
      if (form.bias) layer.bias = draft.add_constant_value(Type::Float32, form.bias);
      draft.edit(use.readers.front(), [&](DraftStep& step) { *step.layer() = layer; });
    }
    // The model's own come first.
    Quantizations all = quantizations_;
    all.insert(calibrated_.begin(), calibrated_.end());
    feed_bytes_to(reading_bytes, all, draft);
    return draft;
  }

  Draft draft_;
  /// One for each layer.
  std::vector<WeightUse> uses_;
  std::vector<LayerCalibration> calibrations_;
  std::vector<NarrowableLayer> layers_;
  /// Those that the model has, and those from calibration.
  Quantizations quantizations_;
  Quantizations calibrated_;
  std::map<std::pair<size_t, LayerType>, IntegerForm> forms_;
  TrialEngine engine_;
};

}  // namespace

std::unique_ptr<ClusterNarrower> make_narrower(Draft draft, native::DeviceKind device) {
  return std::make_unique<DraftNarrower>(std::move(draft), device);
}

}  // namespace tfgraft::lowering
