// Where a program is to run. The same stored bytes serve each kind.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tfgraft::native {

enum class DeviceKind : uint8_t { Cpu, Cuda };
/// As flags, attrs and reports spell them.
constexpr std::array<std::string_view, 2> kDeviceNames{"cpu", "cuda"};
/// The environment variable that overrides a model's own choice.
constexpr const char* kDeviceVariable = "TFGRAFT_DEVICE";

constexpr std::string_view name_of(DeviceKind device) { return kDeviceNames.at(static_cast<size_t>(device)); }

constexpr std::optional<DeviceKind> device_named(std::string_view name) {
  const auto* const found = std::ranges::find(kDeviceNames, name);
  if (found == kDeviceNames.end()) return std::nullopt;
  return static_cast<DeviceKind>(found - kDeviceNames.begin());
}

}  // namespace tfgraft::native
