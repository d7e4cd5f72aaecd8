// Precision as a choice for each layer of a compiled cluster, whose graph stays float32.
#pragma once

#include <algorithm>
#include <array>

#include "tfgraft/ir/tensor.h"
#include "tfgraft/offload/calibration.h"

namespace tfgraft {

/// From the most exact to the least.
enum class LayerType : uint8_t {
  Float32,
  /// Stores float32, which a GPU's tensor cores round.
  Tf32Products,
  /// Float16 and BFloat16 store the weights in that type, and compute in float32.
  Float16,
  /// Rounds the data too, on a GPU.
  Float16Products,
  /// Multiplies integers of 16 bits, on any CPU.
  Int16,
  BFloat16,
  /// Rounds the data too, on a GPU, or on a CPU that multiplies bfloat16.
  BFloat16Products,
  /// Computes in float32.
  Int8Weights,
  /// Multiplies bytes.
  Int8,
  /// Int8 with a smaller range of weights, which is faster on a CPU without VNNI.
  CoarseInt8,
  /// In groups that each have a scale. Computes in float32.
  Int4Weights,
};
/// The name of each LayerType in reports.
constexpr std::array<std::string_view, 11> kLayerTypeNames{
    "float32",      "tf32", "float16 weights", "float16",     "int16", "bfloat16 weights", "bfloat16",
    "int8 weights", "int8", "coarse int8",     "int4 weights"};
inline std::string_view name_of(LayerType type) { return kLayerTypeNames.at(static_cast<size_t>(type)); }

constexpr double bytes_of_a_weight(LayerType type) {
  if (type <= LayerType::Tf32Products) return 4;
  if (type == LayerType::Int4Weights) return 17.0 / 32;
  return type < LayerType::Int8Weights ? 2 : 1;
}

constexpr bool multiplies_bytes(LayerType type) { return type == LayerType::Int8 || type == LayerType::CoarseInt8; }

/// The type that stores weights in as many bits as `type` does, and computes in float32.
constexpr LayerType with_float32_arithmetic(LayerType type) {
  if (type == LayerType::Tf32Products) return LayerType::Float32;
  if (type == LayerType::Float16Products || type == LayerType::Int16) return LayerType::Float16;
  if (type == LayerType::BFloat16Products) return LayerType::BFloat16;
  return multiplies_bytes(type) ? LayerType::Int8Weights : type;
}
constexpr bool computes_in_float32(LayerType type) { return with_float32_arithmetic(type) == type; }

/// Whether only some devices round the data, so that the type's error shows only on those.
constexpr bool may_round_data(LayerType type) { return type < LayerType::Int8 && !computes_in_float32(type); }

using LayerTypes = std::vector<LayerType>;

struct LayerPrecisions {
  /// One for each layer.
  LayerTypes types;
  /// Narrow weights are widened to floats on loading, so only the file is smaller, and the speed is float32's.
  bool widens_at_load = false;
};

/// A float32 weight in the bytes and the format of program/narrow_weights.h.
struct NarrowWeight {
  Tensor bytes;
  Ints format;
  /// False if the narrow form holds the weights exactly.
  bool is_rounded = true;
};

/// A constant of weights, with the nodes that read it.
struct NarrowableLayer {
  /// The first node of the cluster, or of its loops and branches, that reads the weights.
  std::string node;
  int64_t weights;
  /// The types that the layer can have, in order, from float32 on.
  LayerTypes types;
  /// Whether the layer's integer form should be faster on any CPU, with nothing measured.
  bool suits_integers = false;
  /// Every such node.
  std::vector<std::string> readers;
  /// Samples, or the model's own quantisation, tell the scales of the layer's inputs. Otherwise the error of int8
  /// arithmetic would depend on scales that no check has seen.
  bool knows_its_inputs = false;
  /// The weights themselves, by which the layers of other clusters are known to share them.
  Tensor values;
};

struct LayerTimes {
  /// The time of one call.
  double seconds = 0;
  std::vector<double> layer_seconds;
};

struct Artifact;

/// Makes other forms of one cluster, and tries them without TensorFlow. Running throws Failure if the inputs are
/// refused.
class ClusterNarrower {
 public:
  using Inputs = std::vector<Tensor>;

  virtual ~ClusterNarrower() = default;

  /// For each layer.
  virtual std::vector<LayerCalibration> observe(const std::vector<Inputs>& batches) = 0;
  /// At most once, and before any other form is made. It may add to the layers' types. Throws BadInput if the
  /// calibrations are of other layers.
  virtual void calibrate(const std::vector<LayerCalibration>& calibrations) = 0;
  virtual const std::vector<NarrowableLayer>& layers() const = 0;
  /// Every type runs on any machine, but those that round the data are faster only with certain instructions.
  virtual bool suits_this_machine(LayerType type) const = 0;

  virtual NarrowWeight stored_weights(size_t layer, LayerType type) = 0;
  /// Has the layer store these as its weights in this type, which computes in float32.
  virtual void borrow_weights(size_t layer, LayerType type, NarrowWeight weights) = 0;

  virtual Artifact compile(const LayerPrecisions& precisions) = 0;
  /// For each batch, the tensors that show the layers' errors. Ids and boxes do not move with a small error, but stay
  /// or jump, so the scores that they were picked by stand for them.
  virtual std::vector<std::vector<Tensor>> run(const LayerPrecisions& precisions,
                                               const std::vector<Inputs>& batches) = 0;
  /// In turns, so that a change in the machine's load falls on all alike.
  virtual std::vector<LayerTimes> time(const std::vector<LayerPrecisions>& forms, const Inputs& inputs) = 0;
};

}  // namespace tfgraft
