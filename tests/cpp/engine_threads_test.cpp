// Real layers on more threads than this machine may have cores.
#include <gtest/gtest.h>

#include "../../benchmarks/layers.h"
#include "engine/system/threads.h"

namespace tfgraft::native::layers {
namespace {

/// They do nothing, so real layers take no time.
Kernels idle_kernels(int64_t lanes, int64_t panel_vectors) {
  return {.isa = "idle",
          .lanes = lanes,
          .panel_columns = panel_vectors * lanes,
          .best_panel_columns = panel_vectors * lanes,
          .pack = [](MatrixView, int64_t, int64_t, float*) {},
          .multiply = [](const PanelProduct&) {},
          .depthwise = [](const DepthwiseBand&) {},
          .winograd_input = [](const WinogradTile&, const float*, float*) { return true; },
          .winograd_output = [](const WinogradTile&, const float*, const WinogradResult&) {},
          .activate = [](const GatedActivation&, float*, int64_t, int64_t, int64_t) {},
          .step_cell = [](const CellStep&) {},
          .elementwise = best_kernels().elementwise};
}

int64_t most_tasks_at_once = 0;

void count_tasks(int /*threads*/, int64_t count, const std::function<void(int64_t)>& task) {
  most_tasks_at_once = std::max(most_tasks_at_once, count);
  for (int64_t i = 0; i < count; ++i) task(i);
}

TEST(EngineThreads, EachLayerHasATaskForEveryThreadThatItCanKeepBusy) {
  // For one thread; about 10 microseconds.
  constexpr double kLeastWork = 4e5;
  for (const auto& [kernels, threads] : {std::pair(idle_kernels(16, 4), 16), std::pair(idle_kernels(8, 2), 32)}) {
    for (const Layer& layer : real_layers()) {
      const PlannedLayer planned(layer, {&kernels, 1 << 20, count_tasks}, threads);
      most_tasks_at_once = 0;
      planned.run();
      EXPECT_GE(most_tasks_at_once, std::min<double>(threads, layer.multiply_adds / kLeastWork))
          << layer.name << " on " << threads;
    }
  }
}

/// The kernels are not optimised under the sanitizers, so those get smaller layers that take the same paths.
std::vector<Layer> layers_to_run() {
#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
  return {convolution("stem", 40, 7, 2, 3, 32),    convolution("winograd", 16, 3, 1, 64, 64),
          convolution("expand", 14, 1, 1, 24, 96), convolution("depthwise", 20, 3, 1, 96, 0, kSwish),
          dense("classifier", 1, 512, 500),        lstm("lstm", 6, 4, 96)};
#endif
#endif
  return real_layers();
}

TEST(EngineThreads, RealLayersGiveTheSameBitsOnAnyNumberOfThreads) {
  for (const Layer& layer : layers_to_run()) {
    const PlannedLayer alone(layer, this_machine(), 1);
    alone.run();
    ASSERT_GT(std::ranges::max(alone.output()), 0) << layer.name;
    for (const int threads : {3, 8, 32}) {
      const PlannedLayer shared(layer, this_machine(), threads);
      shared.run();
      EXPECT_TRUE(std::ranges::equal(shared.output(), alone.output())) << layer.name << " on " << threads;
    }
  }
}

TEST(EngineThreads, ACallerAmongAsManyAsThereAreThreadsWorksAlone) {
  const std::array<ScopedCaller, 4> callers;
  std::vector<std::thread::id> workers(200);
  parallel_for({4}, std::ssize(workers), [&](int64_t task) {
    std::this_thread::yield();
    workers[task] = std::this_thread::get_id();
  });
  EXPECT_EQ(workers, std::vector(workers.size(), std::this_thread::get_id()));
}

}  // namespace
}  // namespace tfgraft::native::layers
