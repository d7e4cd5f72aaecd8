// One program on the GPU and on the CPU.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "engine/cuda/device.h"
#include "engine/run/loaded_program.h"
#include "tensors.h"

namespace tfgraft::native {

/// A program in the text form of program_text.h, with the types of this request. Outputs that are not listed are
/// floats.
Program program_for(std::string_view text, const Tensors& request, const std::vector<Type>& output_types = {});

/// With this arithmetic in each of its dense layers and convolutions.
Program with_arithmetic(Program program, const Arithmetic& arithmetic);

/// A program on one device.
class Engine {
 public:
  Engine(const Program& program, const OpenDevice& device);

  std::unique_ptr<PlannedProgram> plan(const Tensors& inputs) const;
  Tensors answer(const Tensors& inputs) const { return answer(*plan(inputs), inputs); }
  static Tensors answer(const PlannedProgram& planned, const Tensors& inputs);

 private:
  LoadedProgram loaded_;
};

struct GpuChoices {
  /// 0 keeps the GPU's own number. With one, even a small product takes a large tile; with many, it splits its depth.
  int64_t multiprocessors = 0;
  /// 0 keeps the GPU's own. With that of an older GPU, it takes the kernels that that one would.
  int capability = 0;
};

/// The CUDA device, watched. A test that has not taken the reasons for its fallbacks fails, so that no test passes on
/// the CPU alone.
class WatchedGpu {
 public:
  explicit WatchedGpu(const GpuChoices& choices = {});
  WatchedGpu(const WatchedGpu&) = delete;
  WatchedGpu& operator=(const WatchedGpu&) = delete;
  ~WatchedGpu();

  const OpenDevice& device() const { return device_; }
  /// These count from the last time that they were asked.
  int take_launches_on_cpu() { return launches_on_cpu_.exchange(0); }
  std::set<std::string> take_fallbacks() { return std::exchange(fallbacks_, {}); }

 private:
  std::atomic<int> launches_on_cpu_ = 0;
  std::mutex mutex_;
  std::set<std::string> fallbacks_;
  OpenDevice device_;
};

/// The last bits of a float32 answer, with room for a few layers.
constexpr double kFloat32Tolerance = 1e-5;

class Engines {
 public:
  explicit Engines(const Program& program, const GpuChoices& choices = {});

  /// The GPU must answer as the CPU does, and with the same bits again once it uses a graph.
  void expect_agreement(const Tensors& inputs, double tolerance = kFloat32Tolerance, int launches_on_cpu = 0);

  WatchedGpu watched;
  Engine cpu;
  Engine gpu;
};

}  // namespace tfgraft::native
