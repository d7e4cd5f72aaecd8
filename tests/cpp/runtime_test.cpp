#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <future>
#include <thread>

#include "engine/run/lru_cache.h"
#include "engine/system/threads.h"

namespace tfgraft::runtime {
namespace {

class CgroupTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "cgroup-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root = pattern;
  }
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  }

  std::filesystem::path root;
};

TEST_F(CgroupTest, Version2TakesTheTightestAncestorAndRoundsUp) {
  EXPECT_EQ(native::cgroup_cores(root), std::nullopt);
  write("proc/self/cgroup", "0::/pods/ours\n");
  write("proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
  write("sys/fs/cgroup/pods/ours/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/pods/theirs/cpu.max", "100000 100000\n");
  EXPECT_EQ(native::cgroup_cores(root), std::nullopt);
  write("sys/fs/cgroup/pods/cpu.max", "250000 100000\n");
  EXPECT_EQ(native::cgroup_cores(root), 3);
  write("sys/fs/cgroup/pods/ours/cpu.max", "20000 100000\n");
  EXPECT_EQ(native::cgroup_cores(root), 1);
}

TEST_F(CgroupTest, Version1InAContainerThatSeesOnlyItsOwnGroup) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/ours\n0::/\n");
  write("proc/self/mountinfo",
        "31 20 0:27 /other /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "32 20 0:28 /docker/ours /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(native::cgroup_cores(root), std::nullopt);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(native::cgroup_cores(root), 4);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "0\n");
  EXPECT_EQ(native::cgroup_cores(root), std::nullopt);
}

TEST(ThreadCount, FollowsTheFirstSettingThatIsGiven) {
  unsetenv("TFGRAFT_THREADS");
  unsetenv("TF_NUM_INTRAOP_THREADS");
  const int usable = native::thread_count();
  EXPECT_EQ(native::thread_count(1), 1);
  EXPECT_EQ(native::thread_count(usable + 5), usable);
  setenv("TF_NUM_INTRAOP_THREADS", "1", 1);
  EXPECT_EQ(native::thread_count(), 1);
  EXPECT_EQ(native::thread_count(usable), usable);
  unsetenv("TF_NUM_INTRAOP_THREADS");
  setenv("TFGRAFT_THREADS", "1", 1);
  EXPECT_EQ(native::thread_count(usable), 1);
  unsetenv("TFGRAFT_THREADS");
}

TEST(LruCache, EvictsTheLeastRecentlyUsed) {
  LruCache<int, int> cache(2);
  for (const int key : {1, 2, 1, 3}) cache.find_or_build(key, [&] { return 10 * key; });
  EXPECT_EQ(cache.find(1), 10);
  EXPECT_EQ(cache.find(2), std::nullopt);
  EXPECT_EQ(cache.find(3), 30);
}

TEST(LruCache, AFailedBuildEvictsNothing) {
  LruCache<int, int> cache(1);
  cache.find_or_build(1, [] { return 10; });
  EXPECT_THROW(cache.find_or_build(2, []() -> int { throw std::runtime_error("failed"); }), std::runtime_error);
  EXPECT_EQ(cache.find(1), 10);
}

TEST(LruCache, WhenFullAdmitsOnlyAKeyThatKeepsMissing) {
  LruCache<int, int> cache(1);
  EXPECT_TRUE(cache.admits(1, 3));
  cache.find_or_build(1, [] { return 10; });
  for (const int key : {2, 3, 2}) EXPECT_FALSE(cache.admits(key, 3));
  EXPECT_TRUE(cache.admits(2, 3));
}

TEST(LruCache, OneCallersFailureIsNotAnothers) {
  LruCache<int, int> cache(2);
  std::future<int> second;
  const auto fail_once_another_has_asked = [&]() -> int {
    std::promise<void> asking;
    std::future<void> asked = asking.get_future();
    second = std::async(std::launch::async, [&cache, asking = std::move(asking)]() mutable {
      asking.set_value();
      return cache.find_or_build(1, [] { return 10; });
    });
    asked.wait();
    std::this_thread::yield();
    throw std::runtime_error("failed");
  };
  EXPECT_THROW(cache.find_or_build(1, fail_once_another_has_asked), std::runtime_error);
  EXPECT_EQ(second.get(), 10);
}

}  // namespace
}  // namespace tfgraft::runtime
