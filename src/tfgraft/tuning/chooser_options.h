#pragma once

#include <filesystem>

#include "tfgraft/backends/registry.h"
#include "tfgraft/offload/claims.h"
#include "tfgraft/precision/options.h"
#include "tfgraft/tuning/tuner.h"

namespace tfgraft {

/// Where --for says that the result is to run.
enum class Destination : uint8_t {
  TensorFlow,
  /// Keeps to what TensorFlow Serving runs with no flags, and writes warm-up requests from the samples.
  Serving,
  /// Keeps to the engine, and gives it every node that it can take.
  Standalone,
};

/// The flags of `compile` that decide what is offloaded, and how.
struct ChooserOptions {
  NarrowingSearch narrowing;
  std::string backend{kAutomaticBackend};
  /// Nothing for `auto`.
  std::optional<DeviceKind> device;
  TuningOptions tuning;
  /// The report of an earlier compile, whose decisions are followed without timing.
  std::filesystem::path plan;
  BackendOptions backend_options;
  ClaimOptions claims;
  int jobs = 1;
  /// The limit on each run of the backend's compiler.
  Seconds timeout{600};
  bool must_compile = false;
  /// Keeps the compiler's files here, if given.
  std::filesystem::path workdir;
  Destination destination = Destination::TensorFlow;

  bool insists_on_gpu() const { return device == DeviceKind::Cuda; }
  bool for_serving() const { return destination == Destination::Serving; }
  bool for_standalone() const { return destination == Destination::Standalone; }
};

}  // namespace tfgraft
