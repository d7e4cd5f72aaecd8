// The runtime's pool and caches under many callers. `./run sanitize-threads` runs these under TSan.
#include <gtest/gtest.h>

#include <atomic>

#include "engine/system/pool.h"
#include "program/codec.h"
#include "runtime/cluster_runner.h"
#include "runtime/content_cache.h"
#include "runtime/native/program.h"

namespace tfgraft::native {
namespace {

TEST(NativePool, RunsEachTaskOnceForManyCallersAndPassesOnAnError) {
  std::atomic<int> faults = 0;
  const auto call = [&](int threads) {
    for (int64_t count = 0; count < 200; ++count) {
      std::vector<int> runs(count);
      parallel_for({threads}, count, [&](int64_t task) { ++runs[task]; });
      if (std::ranges::count(runs, 1) != count) ++faults;
    }
  };
  std::vector<std::jthread> callers;
  for (const int threads : {1, 2, 3, 8}) callers.emplace_back(call, threads);
  const auto fail_once = [](int64_t task) {
    if (task == 40) throw std::invalid_argument("task 40");
  };
  EXPECT_THROW(parallel_for({3}, 50, fail_once), std::invalid_argument);
  callers.clear();
  EXPECT_EQ(faults, 0);
}

TEST(NativePool, EachRoundOfALockstepSeesTheWholeOfTheLast) {
  static constexpr int64_t kRounds = 300;
  const auto call = [](int parts) {
    std::vector<std::vector<int64_t>> values(kRounds + 1, std::vector<int64_t>(parts));
    in_lockstep({parts}, kRounds, parts,
                [&](int64_t round, int part) { values[round + 1][part] += std::ranges::min(values[round]) + 1; });
    EXPECT_EQ(values.back(), std::vector<int64_t>(parts, kRounds));
  };
  std::vector<std::jthread> callers;
  for (const int parts : {1, 2, 3, 8}) callers.emplace_back(call, parts);
}

constexpr int64_t kWidth = 64;

/// x [rows, steps, kWidth] times a square of weights.
std::string dense_program() {
  const Step weights{step::Constant{.sizes = {kWidth, kWidth}, .weight = 0}};
  const Step layer{step::Dense{.layer = {.x = 0, .weights = 1}}};
  return encode({.inputs = {{Type::Float32, Sizes{-1, -1, -1}}},
                 .steps = {weights, layer},
                 .outputs = {{Type::Float32, Sizes{-1, -1, kWidth}, 2}}});
}

/// With weights of 1 and an input of `number`, the right answer is kWidth times that.
bool answers_rightly(runtime::Runner& runner, const Sizes& sizes, float number) {
  std::vector<float> input(runtime::element_count(sizes), number);
  std::vector<float> output;
  const runtime::Buffer buffer{sizes, reinterpret_cast<char*>(input.data())};
  const auto allocate = [&](size_t /*position*/, const Sizes& output_sizes) {
    output.resize(runtime::element_count(output_sizes));
    return reinterpret_cast<char*>(output.data());
  };
  try {
    CallScope scope;
    runner.run({&buffer, 1}, allocate, scope);
  } catch (const std::invalid_argument&) {
    return sizes.back() != kWidth;
  }
  return output == std::vector<float>(input.size(), number * kWidth);
}

TEST(NativeRuntime, CallersShareARunnerItsWeightsAndMorePlansThanItKeeps) {
  const std::string program = dense_program();
  const std::vector<float> ones(kWidth * kWidth, 1);
  const std::string_view weights(reinterpret_cast<const char*>(ones.data()), ones.size() * sizeof(float));
  const auto make = [&](const std::vector<std::string_view>& parts) {
    const runtime::Batching batching{.input_axes = {0}, .output_axes = {0}, .chunk_rows = 1, .threads = 3};
    return make_runner(program, parts, batching);
  };
  runtime::ContentCache<int, runtime::Runner> runners;
  std::atomic<int> faults = 0;
  const auto call = [&](int64_t caller) {
    const auto runner = runners.find_or_make({0, {weights}}, make);
    for (int64_t i = caller; i < caller + 60; ++i) {
      const Sizes sizes{1 + (i % 4), 1 + (i * (caller + 3) % 97), i % 10 == 0 ? kWidth + 1 : kWidth};
      if (!answers_rightly(*runner, sizes, static_cast<float>(i))) ++faults;
    }
  };
  std::vector<std::jthread> callers(8);
  for (size_t i = 0; i < callers.size(); ++i) callers[i] = std::jthread(call, i);
  callers.clear();
  EXPECT_EQ(faults, 0);
}

}  // namespace
}  // namespace tfgraft::native
