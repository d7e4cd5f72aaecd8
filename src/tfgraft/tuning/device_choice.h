// What `--device auto` does.
#pragma once

#include "tfgraft/check/verdict.h"
#include "tfgraft/tuning/racer.h"

namespace tfgraft {

struct DeviceChoice {
  DeviceKind device = DeviceKind::Cpu;
  /// Why `auto` keeps to the CPU.
  std::string reason;
  /// Of the GPU over the CPU, if they were raced.
  std::optional<double> speedup;
};

/// Gives the device to each cluster whose backend can run there.
Selection on_device(Selection clusters, DeviceKind device);

struct GpuTrial {
  /// Why work for the GPU has run on the CPU so far, or would. Empty if all is well.
  std::function<std::string()> obstacle;
  std::function<Verdict(const Selection&)> judge;
  Racer& racer;
};

/// The GPU, if there is one, the model passes its check there, and it is clearly faster.
DeviceChoice choose_device(const Selection& clusters, const GpuTrial& trial);

}  // namespace tfgraft
