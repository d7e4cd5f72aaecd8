// What samples told of a layer's inputs. A report keeps it, so that --plan needs no samples.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <vector>

namespace tfgraft {

/// How a tensor becomes bytes, and how far it may stray from that range, in steps (program/steps.h).
struct ByteScale {
  float scale;
  int32_t zero_point;
  int64_t lowest;
  int64_t highest;
  int64_t least_peak;
};

struct LayerCalibration {
  /// The mean and the root mean square of each input channel. Empty if no sample reached the layer.
  std::vector<float> means;
  std::vector<float> magnitudes;
  /// For a convolution whose samples were finite.
  std::optional<ByteScale> data;
  std::optional<ByteScale> residual;

  explicit operator bool() const { return !means.empty(); }
};

nlohmann::ordered_json describe(const LayerCalibration& calibration);
/// Nothing if a number is out of range. Throws nlohmann::json::exception if a key is missing or of another type.
std::optional<LayerCalibration> read_calibration(const nlohmann::ordered_json& described);

}  // namespace tfgraft
