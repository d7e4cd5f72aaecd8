#include "runtime/native/devices.h"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "engine/cpu/device.h"
#include "engine/cuda/device.h"

namespace tfgraft::native {
namespace {

/// The reasons for which work has run on the CPU in place of the GPU.
class FallbackReasons {
 public:
  /// Never freed, since other threads may still run as the process exits.
  static FallbackReasons& of_process() {
    static auto* const kReasons = new FallbackReasons;
    return *kReasons;
  }

  void say_if_new(const std::string& reason) {
    const std::scoped_lock lock(mutex_);
    if (std::ranges::count(said_, reason) > 0) return;
    said_.push_back(reason);
    std::fprintf(stderr, "tfgraft: running on the CPU, not the GPU: %s\n", reason.c_str());
  }

  std::optional<std::string> first() {
    const std::scoped_lock lock(mutex_);
    return said_.empty() ? std::nullopt : std::optional(said_.front());
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> said_;
};

}  // namespace

std::optional<DeviceKind> device_of_environment() {
  const char* given = std::getenv(kDeviceVariable);
  std::string name;
  for (const unsigned char letter : std::string_view(given ? given : "")) {
    if (std::isspace(letter) == 0) name += static_cast<char>(std::tolower(letter));
  }
  const std::optional<DeviceKind> device = device_named(name);
  if (device || name.empty() || name == "auto") return device;
  throw std::invalid_argument(std::string(kDeviceVariable) + " is '" + name + "', and must be auto, cpu or cuda");
}

DeviceKind stored_device(std::string_view name) {
  if (const std::optional<DeviceKind> device = name.empty() ? DeviceKind::Cpu : device_named(name)) return *device;
  throw std::invalid_argument("this cluster is for the device '" + std::string(name) + "'; upgrade tfgraft");
}

OpenDevice device_opener(DeviceKind device) {
  OpenDevice cpu = cpu_device(this_machine());
  if (device == DeviceKind::Cpu) return cpu;
  return cuda_device(cpu, [](const std::string& reason) { FallbackReasons::of_process().say_if_new(reason); });
}

}  // namespace tfgraft::native

const char* tfgraft_gpu_obstacle() {
  thread_local std::string reason;
  reason = tfgraft::native::FallbackReasons::of_process().first().value_or(tfgraft::native::cuda_obstacle());
  return reason.c_str();
}
