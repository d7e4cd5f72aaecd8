#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <thread>

#include "fake_models.h"

namespace tfgraft::server {
namespace {

using testing::UnorderedElementsAre;

Code code_thrown_by(const std::function<void()>& action) {
  try {
    action();
    return Code::Ok;
  } catch (const std::exception& error) {
    return code_of(error);
  }
}

/// A batch waits until it is full, so no test depends on timing.
class Batching : public testing::Test {
 protected:
  void start(int64_t most_rows, Sizes allowed_rows = {}, std::chrono::microseconds wait = std::chrono::hours(1)) {
    batcher.emplace(model, BatchingOptions{most_rows, wait, 2, std::move(allowed_rows)}, runs, "a model");
  }

  std::future<Tensor> send(const Tensor& x, Deadline deadline = kNoDeadline) {
    return std::async(std::launch::async, [=, this] { return batcher->run({signature, {x}, {0}, deadline}).front(); });
  }

  Signature signature = echo_signature("s", {{"x", DType::Float32}});
  std::function<Tensors(const Call&)> function = echo;
  /// One run at a time, which also guards `seen`.
  Gate runs{1, 100};
  std::vector<Sizes> seen;
  FunctionModel model{[this](const Call& call) {
    seen.push_back(call.inputs.front().sizes);
    return function(call);
  }};
  std::optional<Batcher> batcher;
};

TEST_F(Batching, JoinsOnlyCallsWhoseOtherSizesAgree) {
  start(3);
  const Tensors given{floats({2, 1}, {1, 2}), floats({1, 2}, {3, 4}), floats({1, 1}, {5}),
                      floats({2, 2}, {6, 7, 8, 9})};
  std::vector<std::future<Tensor>> answers;
  for (const Tensor& each : given) answers.push_back(send(each));
  for (size_t i = 0; i < given.size(); ++i) EXPECT_EQ(answers[i].get(), given[i]);
  EXPECT_THAT(seen, UnorderedElementsAre(Sizes{3, 1}, Sizes{3, 2}));
}

TEST_F(Batching, RunsSinglyWhatCannotBeJoined) {
  start(2);
  for (const Tensor& each : {floats({}, {1}), floats({0}, {}), floats({3}, {1, 2, 3})})
    EXPECT_EQ(send(each).get(), each);
  signature.has_independent_rows = false;
  EXPECT_EQ(send(floats({1}, {1})).get(), floats({1}, {1}));
  const Signature pair = echo_signature("pair", {{"x", DType::Float32}, {"y", DType::Float32}});
  const Tensors unequal{floats({1}, {1}), floats({2}, {2, 3})};
  EXPECT_EQ(batcher->run({pair, unequal, {0, 1}, kNoDeadline}), unequal);
}

TEST_F(Batching, PadsToAnAllowedSize) {
  start(8, {4, 8}, {});
  EXPECT_EQ(send(floats({3}, {1, 2, 3})).get(), floats({3}, {1, 2, 3}));
  EXPECT_THAT(seen, UnorderedElementsAre(Sizes{4}));
}

TEST_F(Batching, SharesOutAnOutputWithSeveralRowsForEachRow) {
  function = [](const Call& call) {
    return Tensors{{DType::Float32, {call.inputs.front().count()}, call.inputs.front().bytes}};
  };
  start(3);
  auto first = send(floats({1, 2}, {1, 2}));
  EXPECT_EQ(send(floats({2, 2}, {3, 4, 5, 6})).get(), floats({4}, {3, 4, 5, 6}));
  EXPECT_EQ(first.get(), floats({2}, {1, 2}));
}

TEST_F(Batching, FailsOnlyTheCallAtFault) {
  function = [](const Call& call) {
    for (int64_t i = 0; i < call.inputs.front().count(); ++i)
      native::require(call.inputs.front().at<float>(i) > 0, "negative");
    return echo(call);
  };
  start(3);
  auto first = send(floats({1}, {1}));
  auto bad = send(floats({1}, {-1}));
  EXPECT_EQ(send(floats({1}, {2})).get(), floats({1}, {2}));
  EXPECT_EQ(first.get(), floats({1}, {1}));
  EXPECT_EQ(code_thrown_by([&] { bad.get(); }), Code::InvalidArgument);
  EXPECT_THAT(seen, UnorderedElementsAre(Sizes{3}, Sizes{1}, Sizes{1}, Sizes{1}));
}

TEST_F(Batching, RefusesWhatTheQueueCannotHold) {
  start(1);
  std::optional<Gate::Turn> busy(std::in_place, runs, kNoDeadline);
  EXPECT_EQ(code_thrown_by([&] { send(floats({1}, {1}), Clock::now()).get(); }), Code::DeadlineExceeded);
  std::array answers{send(floats({1}, {1})), send(floats({1}, {1})), send(floats({1}, {1}))};
  const auto is_ready = [](const auto& each) {
    return each.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
  };
  while (std::ranges::none_of(answers, is_ready)) continue;
  busy.reset();
  std::vector<Code> codes;
  for (auto& each : answers) codes.push_back(code_thrown_by([&] { each.get(); }));
  EXPECT_THAT(codes, UnorderedElementsAre(Code::Ok, Code::Ok, Code::Unavailable));
}

TEST_F(Batching, GivesEachOfManyCallersItsOwnRows) {
  batcher.emplace(model, BatchingOptions{8, std::chrono::microseconds(100), 10, {2, 8}}, runs, "a model");
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 8; ++caller) {
    callers.emplace_back([this, caller] {
      for (int i = 0; i < 100; ++i) {
        const Sizes sizes{1 + (i % 3), 1 + (caller % 2)};
        const Tensor x = floats(sizes, std::vector(sizes[0] * sizes[1], static_cast<float>((caller * 100) + i)));
        EXPECT_EQ(batcher->run({signature, {x}, {0}, kNoDeadline}).front(), x);
      }
    });
  }
}

TEST_F(Batching, ARequestOfAnotherShapeThanTheProofsRunsAlone) {
  signature.inputs.front().proved_sizes = Sizes{-1, 2};
  start(8);
  EXPECT_EQ(send(floats({2}, {1, 2})).get(), floats({2}, {1, 2}));
  EXPECT_EQ(send(floats({1, 3}, {1, 2, 3})).get(), floats({1, 3}, {1, 2, 3}));
}

TEST_F(Batching, ABatchStopsWaitingForTheSakeOfItsFirstDeadline) {
  start(8);
  std::future<Tensor> patient = send(floats({1}, {1}));
  while (patient.wait_for(std::chrono::milliseconds(1)) == std::future_status::timeout)
    EXPECT_EQ(send(floats({1}, {2}), Clock::now() + std::chrono::milliseconds(20)).get(), floats({1}, {2}));
  EXPECT_EQ(patient.get(), floats({1}, {1}));
}

TEST(ServerGate, LargeRequestsTakeThePlacesOfSeveral) {
  Gate gate(8, 0, 800);
  const auto take_turn = [&](int64_t bytes) {
    return code_thrown_by([&] { const Gate::Turn turn(gate, kNoDeadline, bytes); });
  };
  EXPECT_EQ(take_turn(5000), Code::Ok);
  const Gate::Turn large(gate, kNoDeadline, 550);
  EXPECT_EQ(take_turn(150), Code::Ok);
  EXPECT_EQ(take_turn(250), Code::Unavailable);
}

TEST(ServerGate, RefusesPastItsQueueOrTheDeadline) {
  for (const auto& [places, code] : {std::pair{0, Code::Unavailable}, {1, Code::DeadlineExceeded}}) {
    Gate gate(1, places);
    const auto take_turn = [&] { const Gate::Turn turn(gate, Clock::now()); };
    std::optional<Gate::Turn> first(std::in_place, gate, kNoDeadline);
    EXPECT_EQ(code_thrown_by(take_turn), code);
    first.reset();
    EXPECT_EQ(code_thrown_by(take_turn), Code::Ok);
  }
}

}  // namespace
}  // namespace tfgraft::server
