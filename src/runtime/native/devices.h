// Which device runs a cluster, and what the process has been told of the GPU.
#pragma once

#include <optional>
#include <string_view>

#include "engine/device.h"
#include "program/device_kind.h"

namespace tfgraft::native {

/// Nothing if TFGRAFT_DEVICE leaves the choice to each model. Throws std::invalid_argument if it names no device.
std::optional<DeviceKind> device_of_environment();

/// From a cluster's `device` attr. Throws std::invalid_argument if this release does not know the name.
DeviceKind stored_device(std::string_view name);

/// Each reason for which a GPU's work runs on the CPU is written to stderr, once in the process.
OpenDevice device_opener(DeviceKind device);

}  // namespace tfgraft::native

/// docs/reference/plugin.md describes it.
extern "C" [[gnu::visibility("default")]] const char* tfgraft_gpu_obstacle();
