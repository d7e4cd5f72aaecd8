// How exact each kind of product is, against the reference device.
#include <gmock/gmock.h>

#include <bit>
#include <cfloat>
#include <cmath>

#include "engines.h"
#include "reference_device.h"

namespace tfgraft::native {
namespace {

/// x times these weights, with nothing else.
Program dense_layer(const Tensor& weights, const Arithmetic& arithmetic = {}) {
  Program program = program_for("x = input(f32)\n w = random(1)\n y = Dense(x,w) depth_axes=1\n output(y)", {});
  *program.steps[0].as<step::Constant>() = {.sizes = weights.sizes,
                                            .bytes = std::string(weights.data(), weights.bytes())};
  program.steps[1].layer()->arithmetic = arithmetic;
  return program;
}

/// Also cuts the given weights to what is stored.
void store_in_bfloat16(Program& layer, const Tensor& weights) {
  std::string halves;
  for (float& weight : weights.floats()) {
    const auto half = static_cast<uint16_t>(std::bit_cast<uint32_t>(weight) >> 16U);
    weight = from_bfloat16(half);
    halves.append(reinterpret_cast<const char*>(&half), sizeof half);
  }
  layer.steps[0].as<step::Constant>()->bytes = halves;
  layer.steps[0].as<step::Constant>()->narrow_format = NarrowFormat{Encoding::BFloat16}.numbers();
}

Tensor reference_answer(const Tensor& weights, const Tensor& x) {
  int handed_over = 0;
  Tensor answer = Engine(dense_layer(weights), reference_device(handed_over)).answer({x}).front();
  EXPECT_EQ(handed_over, 0);
  return answer;
}

/// Straight from the GPU, since the CPU takes 16-bit arithmetic only with weights that are stored so.
Tensor gpu_answer(const Program& program, const Tensor& x, const GpuChoices& choices = {}) {
  WatchedGpu gpu(choices);
  Tensor answer = Engine(program, gpu.device()).answer({x}).front();
  EXPECT_EQ(gpu.take_launches_on_cpu(), 0);
  return answer;
}

/// Few rows and many rows have different kernels.
constexpr int64_t kRowCounts[] = {6, 24};

auto is_between(double low, double high) { return ::testing::AllOf(::testing::Gt(low), ::testing::Lt(high)); }

TEST(CudaPrecision, ALongSumOfPositiveTermsKeepsFloat32) {
  Tensor x = random_floats({8, 4096});
  Tensor weights = random_floats({4096, 16});
  for (const Tensor* tensor : {&x, &weights}) {
    for (float& number : tensor->floats()) number = std::abs(number);
  }
  // One block takes the whole depth. Sums that were left to the tensor cores would be off by over 1e-5.
  EXPECT_LT(relative_error(gpu_answer(dense_layer(weights), x, {.multiprocessors = 1}), reference_answer(weights, x)),
            2e-6);
}

TEST(CudaPrecision, EachChoiceHasTheErrorOfItsType) {
  if (!gpu_has_tensor_cores()) GTEST_SKIP() << "this GPU multiplies only float32";
  const Tensor weights = random_floats({70, 19});
  for (const int64_t rows : kRowCounts) {
    for (const int capability : {0, cuda::kAmpere}) {
      const Tensor x = random_floats({rows, 70});
      const auto error_of = [&](const Arithmetic& arithmetic, int own_capability) {
        return relative_error(gpu_answer(dense_layer(weights, arithmetic), x, {.capability = own_capability}),
                              reference_answer(weights, x));
      };
      EXPECT_LT(error_of(FloatArithmetic(), capability), 3e-7);
      EXPECT_THAT(error_of(Tf32Arithmetic(), capability), is_between(5e-5, 5e-4));
      EXPECT_THAT(error_of(Float16Arithmetic(), capability), is_between(5e-5, 5e-4));
      EXPECT_THAT(error_of(BFloat16Arithmetic(), capability), is_between(5e-4, 4e-3));
      EXPECT_LT(error_of(Float16Arithmetic(), cuda::kTuring), 1e-6);
    }
  }
}

const std::vector<Arithmetic> kAllArithmetic{FloatArithmetic(), Tf32Arithmetic(), Float16Arithmetic(),
                                             BFloat16Arithmetic()};

/// Each answer is held to its own size. Returns why the CPU gave them, if it did.
std::set<std::string> expect_answers_of_float32(const Tensor& x, const Tensor& weights, const Arithmetic& arithmetic,
                                                const GpuChoices& choices) {
  WatchedGpu gpu(choices);
  const Tensor expected = reference_answer(weights, x);
  Program layer = dense_layer(weights, arithmetic);
  if (std::holds_alternative<BFloat16Arithmetic>(arithmetic)) store_in_bfloat16(layer, Tensor(weights));
  const Tensor actual = Engine(layer, gpu.device()).answer({x}).front();
  for (int64_t i = 0; i < expected.count(); ++i) {
    EXPECT_TRUE(are_near({floats_of({}, {actual.floats()[i]})}, {floats_of({}, {expected.floats()[i]})}, 4e-3))
        << "at " << i << " of " << x.sizes[0] << " rows, with arithmetic " << arithmetic.index();
  }
  return gpu.take_fallbacks();
}

const float kSignallingNan = std::bit_cast<float>(0x7f800001);

TEST(CudaPrecision, InfinitiesComeOutAsInFloat32) {
  const Tensor weights = floats_of({2, 3}, {0x1p-10F, 0, -3, 1, 1, 1.0001F});
  for (const int64_t rows : kRowCounts) {
    const Tensor x = floats_of({rows, 2}, {INFINITY, 1, 1, -INFINITY, -INFINITY, INFINITY, kSignallingNan, 1, 1, 0});
    for (const Arithmetic& arithmetic : kAllArithmetic) {
      for (const int capability : {0, cuda::kAmpere})
        EXPECT_THAT(expect_answers_of_float32(x, weights, arithmetic, {.capability = capability}),
                    ::testing::IsEmpty());
    }
  }
}

TEST(CudaPrecision, HugeNumbersAndInfiniteWeightsComeOutAsInFloat32) {
  const Tensor finite_weights = floats_of({2, 3}, {0x1p-10F, 0, 0.5, 1, 1, 1});
  const Tensor infinite_weights = floats_of({2, 3}, {0x1p-10F, 0, INFINITY, 1, 1, 1});
  for (const int64_t rows : kRowCounts) {
    const auto rows_with = [&](float huge) {
      return floats_of({rows, 2}, {huge, 0, 1e5, 1, INFINITY, 1, -INFINITY, INFINITY, kSignallingNan, 1, 1, 0});
    };
    for (const Arithmetic& arithmetic : kAllArithmetic) {
      EXPECT_THAT(
          expect_answers_of_float32(rows_with(FLT_MAX), infinite_weights, arithmetic, {.capability = cuda::kAmpere}),
          ::testing::IsEmpty());
      // Hopper's layers leave these to the CPU, and say so. Like the CPU's, they end where bfloat16 does.
      const Tensor x = rows_with(std::holds_alternative<BFloat16Arithmetic>(arithmetic) ? 3.38e38F : FLT_MAX);
      EXPECT_THAT(expect_answers_of_float32(x, finite_weights, arithmetic, {}),
                  ::testing::Each(::testing::HasSubstr("too large for float16")));
      EXPECT_THAT(expect_answers_of_float32(x, infinite_weights, arithmetic, {}),
                  ::testing::Each(::testing::ContainsRegex("too large for float16|a weight is infinite")));
    }
  }
}

TEST(CudaPrecision, AWeightThatFloat16CannotHoldSendsThePlanToTheCpu) {
  if (!gpu_has_tensor_cores()) GTEST_SKIP() << "this GPU multiplies only float32";
  Engines engines(dense_layer(floats_of({4, 4}, {1, 65520}), Float16Arithmetic()));
  engines.expect_agreement({random_floats({2, 4})}, 0, 1);
  EXPECT_THAT(engines.watched.take_fallbacks(), ::testing::ElementsAre(::testing::HasSubstr("too large for float16")));
}

TEST(CudaPrecision, WeightsInFloat16RoundToTheNearest) {
  if (!gpu_has_tensor_cores()) GTEST_SKIP() << "this GPU multiplies only float32";
  const Program layer = dense_layer(
      floats_of({1, 6}, {1 + 0x1p-11F, 1 + 0x3p-11F, -65519, 0x3p-25F, 0x1p-25F, 0x7ffp-25F}), Float16Arithmetic());
  EXPECT_EQ(gpu_answer(layer, floats_of({1, 1}, {1})),
            floats_of({1, 6}, {1, 1 + 0x1p-9F, -65504, 0x1p-23F, 0, 0x1p-14F}));
}

TEST(CudaPrecision, NarrowWeightsAreWidenedUnlessTheLayerMayRoundItsData) {
  const Tensor weights = random_floats({12, 10});
  const Tensor x = random_floats({5, 12});
  Program layer = dense_layer(weights);
  store_in_bfloat16(layer, weights);
  const Tensor expected = reference_answer(weights, x);
  EXPECT_LT(relative_error(Engines(layer).gpu.answer({x}).front(), expected), 3e-7);
  if (!gpu_has_tensor_cores()) return;
  layer.steps[1].layer()->arithmetic = BFloat16Arithmetic();
  EXPECT_THAT(relative_error(Engines(layer).gpu.answer({x}).front(), expected), is_between(3e-4, 4e-3));
}

}  // namespace
}  // namespace tfgraft::native
