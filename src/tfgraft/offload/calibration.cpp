#include "tfgraft/offload/calibration.h"

#include <absl/strings/escaping.h>

#include <algorithm>
#include <cmath>

#include "tfgraft/support/json.h"

namespace tfgraft {
namespace {

/// As a list, a large model's channels would take a hundred thousand lines of a report that users edit.
std::string in_base64(const std::vector<float>& numbers) {
  return absl::Base64Escape({reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float)});
}

/// Empty unless the text spells finite numbers.
std::vector<float> from_base64(const std::string& text) {
  std::string bytes;
  if (!absl::Base64Unescape(text, &bytes)) return {};
  std::vector<float> numbers(bytes.size() / sizeof(float));
  bytes.copy(reinterpret_cast<char*>(numbers.data()), numbers.size() * sizeof(float));
  if (!std::ranges::all_of(numbers, [](float number) { return std::isfinite(number); })) return {};
  return numbers;
}

constexpr std::array kByteScaleKeys{std::pair{"data", &LayerCalibration::data},
                                    std::pair{"residual", &LayerCalibration::residual}};

bool is_usable(const ByteScale& bytes) {
  return std::isnormal(bytes.scale) && bytes.scale > 0 && bytes.zero_point >= 0 && bytes.zero_point <= UINT8_MAX &&
         bytes.lowest <= 0 && bytes.highest >= 0 && bytes.least_peak >= 0;
}

}  // namespace

Json describe(const LayerCalibration& calibration) {
  Json described{{"means", in_base64(calibration.means)}, {"magnitudes", in_base64(calibration.magnitudes)}};
  for (const auto& [key, member] : kByteScaleKeys) {
    if (const std::optional<ByteScale>& bytes = calibration.*member) {
      described[key] = {{"scale", bytes->scale},
                        {"zero_point", bytes->zero_point},
                        {"lowest", bytes->lowest},
                        {"highest", bytes->highest},
                        {"least_peak", bytes->least_peak}};
    }
  }
  return described;
}

std::optional<LayerCalibration> read_calibration(const Json& described) {
  LayerCalibration calibration{from_base64(described.at("means")), from_base64(described.at("magnitudes"))};
  if (!calibration || calibration.means.size() != calibration.magnitudes.size()) return std::nullopt;
  for (const auto& [key, member] : kByteScaleKeys) {
    if (!described.contains(key)) continue;
    const Json& own = described[key];
    const ByteScale bytes{own.at("scale"), own.at("zero_point"), own.at("lowest"), own.at("highest"),
                          own.at("least_peak")};
    if (!is_usable(bytes)) return std::nullopt;
    calibration.*member = bytes;
  }
  return calibration;
}

}  // namespace tfgraft
