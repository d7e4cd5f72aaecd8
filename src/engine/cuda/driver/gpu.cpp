#include "engine/cuda/driver/gpu.h"

#include <pthread.h>

#include <cstdlib>
#include <string>

#include "engine/cuda/error.h"

namespace tfgraft::native::cuda {
namespace {

constexpr int kOldestRelease = 12;

std::string driver_path() {
  const char* chosen = secure_getenv("TFGRAFT_CUDA_DRIVER");
  return chosen && *chosen ? chosen : "libcuda.so.1";
}

Driver open_driver() try { return Driver(driver_path()); } catch (const GpuError& error) {
  throw GpuError(std::string("there is no NVIDIA driver for CUDA 12 or later (") + error.what() + ')');
}

int version_of(const Driver& driver) {
  int version = 0;
  driver.get_version(&version);
  return version;
}

int release_of(const Driver& driver) { return version_of(driver) / 1000; }

int first_device(const Driver& driver) {
  driver.initialize(0);
  if (release_of(driver) < kOldestRelease) throw GpuError("the NVIDIA driver is older than CUDA 12");
  int device = 0;
  driver.get_device(&device, 0);
  return device;
}

GpuTraits traits_of(const Driver& driver, int device) {
  const auto attribute = [&](int which) {
    int value = 0;
    driver.get_device_attribute(&value, which, device);
    return value;
  };
  const int capability = (10 * attribute(kCapabilityMajor)) + attribute(kCapabilityMinor);
  if (capability < kTuring) throw GpuError("the GPU is older than Turing (compute capability 7.5)");
  if (attribute(kUnifiedAddressing) == 0) throw GpuError("the GPU shares no address space with the host");
  return {capability, attribute(kMultiprocessorCount), attribute(kMostSharedBytesOfBlock)};
}

}  // namespace

/// What came of opening the GPU. It is never destroyed, since other threads may still run as the process exits.
struct GpuOpening {
  static GpuOpening& once() {
    static auto* const opening = new GpuOpening;
    return *opening;
  }

  GpuOpening() {
    try {
      gpu = new Gpu;
    } catch (const GpuError& error) {
      obstacle = error.what();
      return;
    }
    pthread_atfork(nullptr, nullptr, [] { is_in_forked_child = true; });
  }

  /// CUDA does not survive a fork, so a child must not even free what it has inherited.
  static inline std::atomic<bool> is_in_forked_child = false;
  const Gpu* gpu = nullptr;
  std::string obstacle;
};

Gpu::Gpu()
    : driver_(open_driver()),
      device_(first_device(driver_)),
      traits_(traits_of(driver_, device_)),
      compiler_(nvrtc_paths(release_of(driver_)), cubin_cache_folder()) {
  driver_.retain_primary_context(&context_, device_);
  if (traits_.capability >= kHopper && version_of(driver_) >= kVersionWithEdgeData)
    add_edges_.emplace(driver_.library, "cuGraphAddDependencies_v2");
}

const Gpu* Gpu::if_usable() { return GpuOpening::is_in_forked_child ? nullptr : GpuOpening::once().gpu; }

const Gpu& Gpu::usable() {
  if (const Gpu* gpu = if_usable()) return *gpu;
  throw GpuError(GpuOpening::is_in_forked_child ? "the process has forked since it opened the GPU"
                                                : GpuOpening::once().obstacle);
}

Memory Gpu::memory_at(const void* address) const {
  unsigned type = 0;
  int ordinal = 0;
  int attributes[] = {kPointerMemoryType, kPointerDeviceOrdinal};
  void* values[] = {&type, &ordinal};
  // A GPU that has failed may answer nothing. Callers who never gave device memory can then still use the CPU.
  const Status status = driver_.get_pointer_attributes.attempt(2, attributes, values, address);
  if (has_met_device_memory_) driver_.library.check(status, "cuPointerGetAttributes");
  if (status != 0 || type != kDeviceMemoryType) return Memory::Host;
  has_met_device_memory_ = true;
  return ordinal == 0 ? Memory::OwnGpu : Memory::OtherGpu;
}

ContextScope::ContextScope() { driver().push_context(Gpu::usable().context()); }

ContextScope::~ContextScope() {
  Handle popped = nullptr;
  driver().pop_context.attempt(&popped);
}

const Driver& driver() { return Gpu::usable().driver(); }

}  // namespace tfgraft::native::cuda
