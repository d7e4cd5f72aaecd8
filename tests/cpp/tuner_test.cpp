#include "tfgraft/tuning/tuner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <deque>

#include "tfgraft/tuning/device_choice.h"

namespace tfgraft {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr double kFails = INFINITY;
constexpr double kTooSlow = 1e6;

/// Offers chunks of 1 to `most_chunk_rows` rows.
class StandInBackend : public Backend {
 public:
  StandInBackend(const BackendEntry& entry, int64_t most_chunk_rows)
      : Backend({entry}), most_chunk_rows_(most_chunk_rows) {}

  bool supports(Symbol /*op*/) const override { return true; }
  std::vector<Variant> variants(const Cluster& /*cluster*/, int64_t /*rows*/, int /*cores*/) const override {
    std::vector<Variant> all;
    for (int64_t rows = 1; rows <= most_chunk_rows_; ++rows)
      all.push_back({{.chunk_rows = rows}, "by " + std::to_string(rows)});
    return all;
  }
  void install(Model& /*model*/, const std::vector<Installation>& /*installations*/) const override {}

 private:
  int64_t most_chunk_rows_;
};

/// A model of two layers, a and b, each of which takes 10 s in TensorFlow.
class StandInRacer : public Racer {
 public:
  RaceResult race(const Contestant& challenger, const Contestant& incumbent) override {
    if (std::max(seconds(challenger), seconds(incumbent)) == kTooSlow) return {.speedup = 1, .was_cut_short = true};
    if (seconds(challenger) == kFails) return {0, "it crashed"};
    return {seconds(incumbent) / seconds(challenger), seconds(incumbent) == kFails ? "it crashed" : ""};
  }
  double seconds_alone(const Choice& candidate) override { return (alone ? alone : in_model)(candidate); }
  bool is_machine_busy() override { return idle_probes-- <= 0; }

  int idle_probes = 100;
  std::function<double(const Choice&)> in_model;
  std::function<double(const Choice&)> alone;
  double original = 20;
  double plain = 20;

 private:
  double seconds(const Contestant& contestant) const {
    if (contestant.graph == Contestant::Graph::Original) return original;
    if (contestant.graph == Contestant::Graph::Plain) return plain;
    double total = 20;
    for (const Choice& choice : contestant.clusters) total += in_model(choice) - 10;
    return total;
  }
};

class TunerTest : public testing::Test {
 protected:
  Selection compile(const Backend& backend, const std::vector<std::string>& layers) {
    Selection selection;
    for (const std::string& layer : layers) {
      CompiledCluster& compiled = clusters.emplace_back();
      compiled.backend = &backend;
      compiled.job.folder = std::string(backend.entry().name) + layer;
      compiled.job.cluster.members = {graph.find(layer) ? graph.find(layer) : &graph.add(layer, Symbol(), {})};
      compiled.job.cluster.work = layer == "a" ? 2 : 1;
      selection.push_back({&compiled});
    }
    return selection;
  }

  TuningResult run(const Selection& first, Seconds budget = Seconds(1000)) {
    const Rival rival{"Rival", [&] { return compile(second_backend, {"a", "b"}); }};
    return tune({.first = first, .rivals = {rival}, .has_plain_graph = true, .cores = 2}, racer, budget,
                [](const std::string&) {});
  }

  /// Such as "first a 3", for layer a on the first backend in chunks of 3 rows.
  static std::string label(const Choice& choice) {
    return std::string(choice.compiled->backend->entry().name) + ' ' + choice.cluster().name() + ' ' +
           std::to_string(choice.schedule.chunk_rows);
  }

  static std::set<std::string> labels(const TuningResult& result) {
    std::set<std::string> all;
    for (const Choice& choice : result.best.clusters) all.insert(label(choice));
    return all;
  }

  /// Anything else takes 9 s.
  static std::function<double(const Choice&)> times(std::map<std::string, double> known) {
    return [known = std::move(known)](const Choice& choice) {
      return known.contains(label(choice)) ? known.at(label(choice)) : 9;
    };
  }

  BackendEntry first_entry{.name = "first"};
  BackendEntry second_entry{.name = "second"};
  StandInBackend first_backend{first_entry, 6};
  StandInBackend second_backend{second_entry, 0};
  Graph graph;
  std::deque<CompiledCluster> clusters;
  StandInRacer racer;
};

TEST_F(TunerTest, FindsTheFastestScheduleOfEachCluster) {
  racer.in_model = times({{"first a 0", 5}, {"first a 4", 2}, {"first b 2", 3}});
  const TuningResult result = run(compile(first_backend, {"a", "b"}));
  EXPECT_THAT(labels(result), ElementsAre("first a 4", "first b 2"));
  EXPECT_EQ(result.speedup, 4);
}

TEST_F(TunerTest, TakesTheGpuOnlyIfItIsThereAndRightAndFaster) {
  first_entry.runs_on_gpu = true;
  const Selection both = compile(first_backend, {"a", "b"});
  const auto choose = [&](double gpu_seconds, Verdict::Status status, std::deque<std::string> obstacles = {"", ""}) {
    racer.in_model = [&](const Choice& choice) { return choice.schedule.device == DeviceKind::Cuda ? gpu_seconds : 9; };
    const auto next_obstacle = [&] { return std::exchange(obstacles, {obstacles.back()}).front(); };
    return choose_device(both, {next_obstacle, [&](const Selection&) { return Verdict{status}; }, racer});
  };
  using enum Verdict::Status;
  EXPECT_EQ(choose(3, Passed).device, DeviceKind::Cuda);
  EXPECT_EQ(choose(3, Passed).speedup, 3);
  for (const auto& [choice, reason] : {std::pair(choose(8.5, Passed), "clearly faster"),
                                       {choose(kFails, Passed), "it crashed"},
                                       {choose(3, Failed), "its check"},
                                       {choose(3, Unchecked), "its check"},
                                       {choose(3, Passed, {"no driver"}), "no driver"},
                                       {choose(3, Passed, {"", "out of memory"}), "out of memory"}}) {
    EXPECT_EQ(choice.device, DeviceKind::Cpu);
    EXPECT_THAT(choice.reason, HasSubstr(reason));
  }
}

TEST_F(TunerTest, LeavesAClusterOnTheGpuThere) {
  first_entry.runs_on_gpu = true;
  racer.in_model = times({{"first a 0", 5}, {"first a 4", 2}});
  const Selection on_gpu = on_device(compile(first_backend, {"a"}), DeviceKind::Cuda);
  EXPECT_TRUE(run(on_gpu).best.clusters == on_gpu);
}

TEST_F(TunerTest, KeepsToTheFirstBackendIfTheMachineIsOrBecomesBusy) {
  racer.in_model = times({{"first a 0", 15}, {"second a 0", 1}});
  for (const int idle_probes : {0, 1}) {
    racer.idle_probes = idle_probes;
    const TuningResult result = run(compile(first_backend, {"a"}));
    EXPECT_TRUE(result.machine_was_busy);
    EXPECT_THAT(labels(result), ElementsAre("first a 0"));
  }
}

TEST_F(TunerTest, KeepsItsChoiceIfTheOriginalIsTooSlowToTime) {
  racer.in_model = times({{"first a 0", 5}});
  racer.original = kTooSlow;
  const TuningResult result = run(compile(first_backend, {"a"}));
  EXPECT_THAT(labels(result), ElementsAre("first a 0"));
  EXPECT_EQ(result.speedup, std::nullopt);
  EXPECT_TRUE(result.ran_out_of_time);
}

TEST_F(TunerTest, RacesOnlyTheVariantsThatAreFastestAloneAndLetsTheRaceDecide) {
  racer.alone = times({{"first a 2", 1}, {"first a 5", 2}});
  racer.in_model = times({{"first a 0", 5}, {"first a 2", 8}, {"first a 5", 3}});
  const TuningResult result = run(compile(first_backend, {"a"}));
  std::vector<std::string> changes;
  for (const TuningStep& step : result.steps) changes.push_back(step.change);
  EXPECT_THAT(changes, ElementsAre("'a' by 2", "'a' by 5", "everything in TensorFlow", "Rival wherever it can"));
  EXPECT_THAT(labels(result), ElementsAre("first a 5"));
}

TEST_F(TunerTest, IgnoresALeadThatNoiseCouldExplain) {
  racer.in_model = times({{"first a 0", 5}, {"first a 1", 4.9}});
  EXPECT_THAT(labels(run(compile(first_backend, {"a"}))), ElementsAre("first a 0"));
}

TEST_F(TunerTest, TakesARivalOnlyForAClearWin) {
  racer.in_model = times({{"first a 0", 5}, {"first b 0", 5}, {"second a 0", 4.7}, {"second b 0", 4.7}});
  EXPECT_THAT(labels(run(compile(first_backend, {"a", "b"}))), ElementsAre("first a 0", "first b 0"));
  racer.in_model = times({{"first a 0", 5}, {"first b 0", 5}, {"second a 0", 4.4}, {"second b 0", 4.4}});
  EXPECT_THAT(labels(run(compile(first_backend, {"a", "b"}))), ElementsAre("second a 0", "second b 0"));
}

TEST_F(TunerTest, DropsAWinningRivalsSlowCluster) {
  racer.in_model = times({{"second a 0", 1}, {"second b 0", 12}});
  EXPECT_THAT(labels(run(compile(first_backend, {"a", "b"}))), ElementsAre("second a 0"));
}

TEST_F(TunerTest, IsNeverSlowerThanTheOriginal) {
  racer.in_model = times({});
  racer.original = 10;
  racer.plain = 10;
  const TuningResult result = run(compile(first_backend, {"a", "b"}));
  EXPECT_EQ(result.best, Contestant{Contestant::Graph::Plain});
  EXPECT_EQ(result.speedup, 1);
}

TEST_F(TunerTest, SaysWhyAModelFailedToRun) {
  racer.in_model = [](const Choice&) { return kFails; };
  const Selection first = compile(first_backend, {"a"});
  const TuningResult result = run(first);
  EXPECT_THAT(labels(result), IsEmpty());
  EXPECT_THAT(result.reason_against(first.front()), HasSubstr("it crashed"));
}

TEST_F(TunerTest, WithNoTimeOnlyComparesWithTheOriginal) {
  racer.in_model = times({{"first a 0", 5}, {"first a 1", 1}});
  const TuningResult result = run(compile(first_backend, {"a"}), Seconds(-1));
  EXPECT_TRUE(result.ran_out_of_time);
  EXPECT_THAT(result.steps, IsEmpty());
  EXPECT_THAT(labels(result), ElementsAre("first a 0"));
}

}  // namespace
}  // namespace tfgraft
