// The search for each layer's type against a stand-in model, and what it relies on.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "tfgraft/backends/native/quantize/weight_rounding.h"
#include "tfgraft/check/held_out.h"
#include "tfgraft/precision/layers/layer_search.h"

namespace tfgraft {
namespace {

using enum LayerType;

/// Each layer takes a second in float32.
class StandInMeter : public LayerMeter {
 public:
  std::vector<double> int8_errors;
  double int8_seconds = 0.4;
  double weights_seconds = 1;
  std::vector<Verdict::Output> outputs;

  LayerSearchResult search(SearchLimits limits = {}, const LayerTypes& types = {Float32, Int8Weights, Int8}) {
    const std::vector<LayerChoices> layers(int8_errors.size(), {1000, types});
    return search_layer_types(layers, *this, limits, [](const std::string&) {});
  }

  std::vector<LayerTimes> time(const std::vector<LayerPrecisions>& forms) override {
    std::vector<LayerTimes> all;
    for (const LayerPrecisions& form : forms) {
      LayerTimes& times = all.emplace_back();
      for (const LayerType type : form.types) {
        const double narrow = type == Int8 ? int8_seconds : weights_seconds;
        times.seconds += times.layer_seconds.emplace_back(type == Float32 || form.widens_at_load ? 1 : narrow);
      }
    }
    return all;
  }

  double squared_error(size_t layer, LayerType type) override {
    return std::pow(int8_errors[layer] / (type == Int8 ? 1 : 10), 2);
  }

  Verdict judge(const LayerPrecisions& form) override {
    double squares = 0;
    for (size_t i = 0; i < form.types.size(); ++i)
      squares += form.types[i] == Float32 ? 0 : squared_error(i, form.types[i]);
    const double error = std::sqrt(squares);
    return {.status = error <= 0.05 ? Verdict::Status::Passed : Verdict::Status::Failed,
            .error = error,
            .bound = 0.05,
            .outputs = outputs};
  }
};

TEST(LayerSearch, OnlyTheLayersThatBreakTheBudgetStepBackAndNoFurtherThanTheyMust) {
  StandInMeter meter;
  meter.int8_errors = {0.01, 0.2, 0.01, 3, 0.01};
  const LayerSearchResult result = meter.search();
  EXPECT_EQ(result.precisions.types, (LayerTypes{Int8, Int8Weights, Int8, Float32, Int8}));
  EXPECT_NEAR(result.error_shares[1], 4.0 / 7, 1e-9);
  EXPECT_TRUE(result.variants.back().is_kept);
}

TEST(LayerSearch, ATenthOfTheBudgetIsLeftInHand) {
  StandInMeter meter;
  meter.int8_errors = {0.048};
  EXPECT_EQ(meter.search().precisions.types, LayerTypes{Int8Weights});
}

TEST(LayerSearch, ASearchThatIsCutShortNarrowsNothing) {
  StandInMeter meter;
  meter.int8_errors = {0.01, 0.2};
  const LayerSearchResult result = meter.search({.runs = 1});
  EXPECT_EQ(result.precisions.types, LayerTypes(2));
  EXPECT_THAT(std::string(result.reasons.front()), testing::HasSubstr("the search ended"));
}

TEST(LayerSearch, ASearchThatIsCutShortTriesInt16Last) {
  StandInMeter meter;
  meter.int8_errors = {0.01, 0.2};
  meter.weights_seconds = 0.6;
  EXPECT_EQ(meter.search({.runs = 1}, {Float32, Int16, Int8}).precisions.types, LayerTypes(2, Int16));
}

TEST(LayerSearch, AnOutputThatCannotBeJudgedKeepsEverythingWide) {
  StandInMeter meter;
  meter.int8_errors = {0.01};
  meter.outputs = {{.status = Verdict::Status::Passed}, {.status = Verdict::Status::Unchecked}};
  EXPECT_EQ(meter.search().precisions.types, LayerTypes(1));
}

TEST(LayerSearch, WeightsThatAreSlowerNarrowAreWidenedAtLoad) {
  StandInMeter meter;
  meter.int8_errors = {0.01};
  meter.int8_seconds = 1.5;
  meter.weights_seconds = 1.2;
  const LayerSearchResult result = meter.search();
  EXPECT_EQ(result.precisions.types, LayerTypes{Int8Weights});
  EXPECT_TRUE(result.precisions.widens_at_load);
  EXPECT_EQ(result.speedup, 1);
}

Tensor floats_of(Ints dims, const std::vector<double>& numbers) {
  return Tensor::from_doubles(DType::F32, std::move(dims), numbers);
}

TEST(Metrics, EachMeasuresItsOwnKindOfDifference) {
  const Tensor expected = floats_of({2, 2}, {3, 0, 0, 4});
  const Tensor actual = floats_of({2, 2}, {3, 4, 0, 4});
  EXPECT_DOUBLE_EQ(error_by(Metric::Max, actual, expected), 1);
  EXPECT_DOUBLE_EQ(error_by(Metric::L2, actual, expected), 0.8);
  EXPECT_DOUBLE_EQ(error_by(Metric::Top1, actual, expected), 0.5);
  EXPECT_DOUBLE_EQ(
      error_by(Metric::L2, Tensor::vector(DType::I64, {1, 2, 3, 4}), Tensor::vector(DType::I64, {1, 2, 3, 5})), 0.25);
}

TEST(Metrics, NoneIsBlindToANanAMaskOrASingleScore) {
  for (const Metric metric : {Metric::Max, Metric::L2, Metric::Top1}) {
    const double mask = metric == Metric::Max ? -1e4 : -1000;
    EXPECT_EQ(error_by(metric, floats_of({2}, {2, NAN}), floats_of({2}, {2, 1})), INFINITY);
    EXPECT_GT(error_by(metric, floats_of({2}, {0.9, 0.8}), floats_of({2}, {0.9, 0.1})), 0.4);
    EXPECT_GT(error_by(metric, floats_of({3}, {mask, 2, 1}), floats_of({3}, {mask, 1, 2})), 0.4);
    EXPECT_GT(error_by(metric, floats_of({2, 1}, {0.9, 0.1}), floats_of({2, 1}, {0.1, 0.9})), 0.4);
  }
}

TEST(HeldOutSamples, RowsAreDealtInTurnAndFixedShapesGoWhole) {
  const Signature signature{.name = "s",
                            .inputs = {{.shape = {Ints{-1}}}, {.shape = {Ints{1}}}, {.shape = {Ints{-1}}}}};
  const Example three{"s",
                      {Tensor::vector(DType::I32, {1, 2, 3}), Tensor::vector(DType::I32, {9}),
                       Tensor::from_strings({3}, {"a", "b", "c"})}};
  const SplitSamples split = split_samples({signature}, {three}, Dealing::InTurn);
  EXPECT_EQ(split.rows, 3);
  EXPECT_EQ(split.judging.at(0).inputs,
            (std::vector{Tensor::vector(DType::I32, {1, 3}), three.inputs[1], Tensor::from_strings({2}, {"a", "c"})}));
  EXPECT_EQ(split.calibrating.at(0).inputs[0], Tensor::vector(DType::I32, {2}));

  EXPECT_EQ(split_samples({signature}, {three}, Dealing::InHalves).calibrating.at(0).inputs[0],
            Tensor::vector(DType::I32, {2, 3}));

  const Example whole{"s", {three.inputs[0]}};
  const SplitSamples files =
      split_samples({{.name = "s", .inputs = {{.shape = {Ints{3}}}}}}, {whole, whole, whole}, Dealing::InTurn);
  EXPECT_EQ(std::pair(files.judging.size(), files.calibrating.size()), (std::pair<size_t, size_t>(2, 1)));
}

TEST(WeightRounding, EverySumStaysShortAndEveryWeightWithinAStep) {
  constexpr int64_t kSegment = 37;
  constexpr int64_t kColumns = 40;
  std::mt19937 random(1);
  const Tensor weights = Tensor::build<float>({2 * kSegment, kColumns}, [&](std::span<float> out) {
    std::ranges::generate(out, [&] { return std::normal_distribution<float>(0.5F)(random); });
  });
  for (const auto length : {native::SumLength::Two, native::SumLength::Eight}) {
    const NarrowWeight narrow = lowering::round_to_int8({weights, {kColumns, 1}}, {length, kSegment});
    const native::NarrowWeights stored(narrow.format, weights.size(), narrow.bytes.bytes());
    const Tensor widened = lowering::widen(narrow, weights.dims());
    std::map<std::array<int64_t, 4>, int> sums;
    for (int64_t i = 0; i < weights.size(); ++i) {
      const int integer = +reinterpret_cast<const int8_t*>(stored.elements())[i];
      const int64_t k = i / kColumns;
      int& sum = sums[{i % kColumns, k / kSegment, native::sum_at(k % kSegment, length), integer > 0 ? 1 : 0}];
      sum += std::abs(integer);
      ASSERT_LE(sum, native::kMostWeightOfSum);
      ASSERT_NEAR(widened.as<float>()[i], weights.as<float>()[i], stored.channel_scale(i));
    }
  }
}

}  // namespace
}  // namespace tfgraft
