#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "fake_models.h"

namespace tfgraft::server {
namespace {

class Versions : public testing::Test {
 protected:
  void publish(const std::vector<std::string>& names) {
    for (const std::string& name : names) fs::create_directories(folder.path() / name);
    poll();
  }

  void poll() {
    repository.scan();
    repository.update();
  }

  void configure() {
    repository.configure({config});
    repository.update();
  }

  /// "2:A 1:E", with a letter for each state, and "!" after a failure.
  std::string states() const {
    std::string text;
    for (const VersionStatus& each : repository.statuses({"m"})) {
      const char state = std::string_view("LAUE").at((static_cast<int>(each.state) / 10) - 2);
      text += fmt::format("{}{}:{}{}", text.empty() ? "" : " ", each.number, state, each.code == Code::Ok ? "" : "!");
    }
    return text;
  }

  void SetUp() override { configure(); }

  ScratchFolder folder;
  ModelConfig config{"m", folder.path()};
  std::vector<fs::path> loaded;
  std::function<void()> while_loading = [] {};
  Repository repository{[this](const std::string& name, int64_t number, const fs::path& path) {
                          while_loading();
                          loaded.push_back(path);
                          native::require(!fs::exists(path / "broken"), "it is broken");
                          return echo_version(name, number);
                        },
                        {.retries = 1}};
};

TEST_F(Versions, TheOldOneServesUntilTheNewOneIsLoadedAndIsFreedAfterItsLastRequest) {
  EXPECT_TRUE(repository.first_absence()->has_no_version);
  publish({"0007", "3", "tmp-9", "9x"});
  EXPECT_FALSE(repository.first_absence());
  std::shared_ptr<Version> held = repository.find({"m"});
  const std::weak_ptr<Version> old = held;
  while_loading = [&] {
    EXPECT_EQ(states(), "8:L 7:A");
    EXPECT_EQ(repository.find({"m"}), held);
  };
  publish({"8"});
  EXPECT_EQ(states(), "8:A 7:U");
  held.reset();
  poll();
  EXPECT_EQ(states(), "8:A 7:E");
  EXPECT_TRUE(old.expired());
  EXPECT_EQ(loaded.size(), 2);
}

TEST_F(Versions, ABrokenOneIsTriedAgainAndLeavesTheOldOne) {
  publish({"1"});
  publish({"2/broken"});
  EXPECT_EQ(states(), "2:L! 1:A");
  poll();
  poll();
  EXPECT_EQ(states(), "2:E! 1:A");
  EXPECT_EQ(loaded.size(), 3);
  fs::remove_all(folder.path() / "2");
  poll();
  publish({"2"});
  EXPECT_EQ(states(), "2:A 1:E");
}

TEST_F(Versions, AFirstOneThatIsBrokenIsGivenUp) {
  publish({"1", "2/broken"});
  EXPECT_TRUE(repository.first_absence()->has_retries_left);
  poll();
  EXPECT_FALSE(repository.first_absence()->has_retries_left);
  EXPECT_THAT(repository.first_absence()->error.what(), testing::HasSubstr("version 2 did not load: it is broken"));
}

TEST_F(Versions, FollowThePolicy) {
  publish({"1", "2", "3"});
  config.policy.latest = 2;
  configure();
  EXPECT_EQ(states(), "3:A 2:A");
  config.policy.specific = {{9}};
  configure();
  EXPECT_EQ(states(), "3:A 2:A");
  config.policy.specific = {{1, 2}};
  configure();
  EXPECT_EQ(states(), "3:E 2:A 1:A");
  EXPECT_EQ(repository.find({"m"})->number(), 2);
  EXPECT_EQ(repository.find({"m", 1})->number(), 1);
  EXPECT_THROW(repository.find({"m", 3}), CodedError);
}

TEST_F(Versions, OutliveAMissingFolderButNotAnEmptyOne) {
  publish({"1"});
  fs::remove_all(folder.path());
  poll();
  EXPECT_EQ(states(), "1:A");
  fs::create_directory(folder.path());
  poll();
  EXPECT_EQ(states(), "1:E");
}

TEST_F(Versions, ALabelNamesOnlyAnAvailableOne) {
  publish({"1"});
  config.labels = {{"stable", 1}};
  configure();
  config.labels = {{"stable", 2}};
  EXPECT_THROW(configure(), CodedError);
  EXPECT_EQ(repository.find({.model = "m", .label = "stable"})->number(), 1);
}

TEST_F(Versions, ANewBasePathReplacesOneOfTheSameNumber) {
  publish({"1", "other/1"});
  const std::weak_ptr<Version> old = repository.find({"m"});
  config.base_path /= "other";
  configure();
  EXPECT_EQ(loaded.back(), folder.path() / "other/1");
  EXPECT_EQ(states(), "1:A");
  EXPECT_TRUE(old.expired());
}

TEST_F(Versions, GoWithTheirModel) {
  publish({"1"});
  const std::weak_ptr<Version> old = repository.find({"m"});
  EXPECT_THROW(repository.configure({config, config}), CodedError);
  repository.configure({});
  repository.update();
  EXPECT_TRUE(old.expired());
  EXPECT_FALSE(repository.has_model("m"));
}

TEST_F(Versions, AreAlwaysFoundWhileTheyChangeAndFewEndedOnesAreListed) {
  publish({"1"});
  const std::jthread client([&](const std::stop_token& stop) {
    for (int64_t last = 1; !stop.stop_requested();) {
      const int64_t number = repository.find({"m"})->number();
      EXPECT_LE(std::exchange(last, number), number);
    }
  });
  for (int number = 2; number <= 50; ++number) publish({std::to_string(number)});
  EXPECT_LT(repository.statuses({"m"}).size(), 40);
}

}  // namespace
}  // namespace tfgraft::server
