#include "engine/cpu/range_watch.h"

#include <gtest/gtest.h>

namespace tfgraft::native {
namespace {

/// The first `unusual` tensors have these extremes, and the rest lie well within their ranges.
bool trusts(size_t tensors, size_t unusual, float low, float high) {
  std::vector<SeenRange> seen(tensors);
  for (size_t i = 0; i < tensors; ++i) seen[i].widen(i < unusual ? low : 0, i < unusual ? high : 200);
  return is_trusted(seen, std::vector(tensors, TrustedRange{.lowest = -4, .highest = 400, .least_peak = 16}));
}

TEST(RangeWatch, ADeepNetworkLetsOneSpikePassButNoGrowthOfEveryTensor) {
  EXPECT_TRUE(trusts(60, 1, 0, 650));
  EXPECT_FALSE(trusts(60, 60, 0, 450));
  EXPECT_FALSE(trusts(3, 1, 0, 500));
  EXPECT_FALSE(trusts(1000, 1, 0, 810));
  EXPECT_TRUE(trusts(1, 1, -4, 400));
  EXPECT_FALSE(trusts(1, 1, 0, 401));
  EXPECT_TRUE(trusts(0, 0, 0, 0));
}

TEST(RangeWatch, OneTensorOfANewSignOrTooFaintOrInfiniteIsEnough) {
  EXPECT_FALSE(trusts(60, 1, -20, 200));
  EXPECT_FALSE(trusts(60, 1, 0, 15));
  EXPECT_FALSE(trusts(60, 1, -INFINITY, INFINITY));
  EXPECT_TRUE(trusts(60, 1, 0, 0));
}

}  // namespace
}  // namespace tfgraft::native
