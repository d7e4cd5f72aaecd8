#include "tfgraft/tuning/device_choice.h"

#include <cmath>

namespace tfgraft {

Selection on_device(Selection clusters, DeviceKind device) {
  for (Choice& choice : clusters) {
    if (choice.compiled->backend->entry().runs_on_gpu) choice.schedule.device = device;
  }
  return clusters;
}

DeviceChoice choose_device(const Selection& clusters, const GpuTrial& trial) {
  // The CPU's schedules are not tuned yet, and a GPU is slower to start.
  constexpr double kGpuMargin = 1.1;
  const Selection on_gpu = on_device(clusters, DeviceKind::Cuda);
  if (on_gpu == clusters) return {.reason = "no cluster can run on a GPU"};
  if (std::string obstacle = trial.obstacle(); !obstacle.empty()) return {.reason = std::move(obstacle)};
  const Verdict verdict = trial.judge(on_gpu);
  if (verdict.status != Verdict::Status::Passed || !verdict.upholds_every_output())
    return {.reason = "on the GPU the model does not pass its check: " + verdict.detail};
  if (trial.racer.is_machine_busy()) return {.reason = "the machine is too busy to time the GPU"};

  const RaceResult race = trial.racer.race({.clusters = on_gpu}, {.clusters = clusters});
  // Then the check or the race has seen the CPU in the GPU's place.
  if (std::string obstacle = trial.obstacle(); !obstacle.empty()) return {.reason = std::move(obstacle)};
  if (race.was_cut_short) return {.reason = "--tune-seconds ran out before the GPU was timed"};
  if (race.speedup == 0 || std::isinf(race.speedup)) return {.reason = "the GPU could not be timed: " + race.failure};
  if (race.speedup <= kGpuMargin) return {.reason = "the GPU did not measure clearly faster", .speedup = race.speedup};
  return {.device = DeviceKind::Cuda, .speedup = race.speedup};
}

}  // namespace tfgraft
