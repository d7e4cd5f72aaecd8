// How exact each kind of product is, against the reference device.
#include <gmock/gmock.h>

#include <bit>
#include <cfloat>
#include <cmath>

#include "engines.h"
#include "reference_device.h"

namespace tfgraft::native {
namespace {

using Products = CudaOptions::Products;

/// x times these weights, with nothing else.
Program dense_layer(const Tensor& weights) {
  Program program = program_for("x = input(f32)\n w = random(1)\n y = Dense(x,w) depth_axes=1\n output(y)", {});
  *program.steps[0].as<step::Constant>() = {.sizes = weights.sizes, .bytes = std::string(weights.data(), weights.bytes())};
  return program;
}

Tensor reference_answer(const Program& program, const Tensor& x) {
  int handed_over = 0;
  Tensor answer = Engine(program, reference_device(handed_over)).answer({x}).front();
  EXPECT_EQ(handed_over, 0);
  return answer;
}

double error_of(const Program& program, const Tensor& x, const GpuChoices& choices) {
  Engines engines(program, choices);
  const double error = relative_error(engines.gpu.answer({x}).front(), reference_answer(program, x));
  EXPECT_EQ(engines.watched.take_launches_on_cpu(), 0);
  return error;
}

auto is_between(double low, double high) { return ::testing::AllOf(::testing::Gt(low), ::testing::Lt(high)); }

TEST(CudaPrecision, ALongSumOfPositiveTermsKeepsFloat32) {
  Tensor x = random_floats({8, 4096});
  Tensor weights = random_floats({4096, 16});
  for (const Tensor* tensor : {&x, &weights}) {
    for (float& number : tensor->floats()) number = std::abs(number);
  }
  // One block takes the whole depth. Sums that were left to the tensor cores would be off by over 1e-5.
  EXPECT_LT(error_of(dense_layer(weights), x, {.multiprocessors = 1}), 2e-6);
}

TEST(CudaPrecision, EachChoiceHasTheErrorOfItsType) {
  if (!has_tensor_cores()) GTEST_SKIP() << "this GPU multiplies only float32";
  const Tensor x = random_floats({20, 70});
  Program layer = dense_layer(random_floats({70, 19}));
  EXPECT_LT(error_of(layer, x, {}), 3e-7);
  EXPECT_THAT(error_of(layer, x, {Products::TF32}), is_between(5e-5, 5e-4));
  EXPECT_THAT(error_of(layer, x, {Products::Float16}), is_between(5e-5, 5e-4));
  EXPECT_THAT(error_of(layer, x, {Products::BFloat16}), is_between(5e-4, 4e-3));
  EXPECT_LT(error_of(layer, x, {.products = Products::Float16, .acts_as_turing = true}), 1e-6);
}

TEST(CudaPrecision, HugeNumbersAndInfinitiesComeOutAsInFloat32) {
  const auto signalling_nan = std::bit_cast<float>(0x7f800001);
  const Tensor x = floats_of({6, 2}, {FLT_MAX, 0, 1e5, 1, INFINITY, 1, -INFINITY, INFINITY, signalling_nan, 1, 1, 0});
  const Program layer = dense_layer(floats_of({2, 3}, {0x1p-10F, 0, INFINITY, 1, 1, 1}));
  const Tensor expected = reference_answer(layer, x);
  for (const Products products : {Products::Float32, Products::TF32, Products::Float16, Products::BFloat16}) {
    const Tensor actual = Engines(layer, {products}).gpu.answer({x}).front();
    for (int64_t i = 0; i < expected.count(); ++i) {
      EXPECT_TRUE(are_near({floats_of({}, {actual.floats()[i]})}, {floats_of({}, {expected.floats()[i]})}, 4e-3))
          << "at " << i << " with choice " << static_cast<int>(products);
    }
  }
}

TEST(CudaPrecision, AWeightThatFloat16CannotHoldSendsThePlanToTheCpu) {
  if (!has_tensor_cores()) GTEST_SKIP() << "this GPU multiplies only float32";
  Engines engines(dense_layer(floats_of({4, 4}, {1, 65520})), {Products::Float16});
  engines.expect_agreement({random_floats({2, 4})}, 0, 1);
  EXPECT_THAT(engines.watched.take_warnings(), ::testing::ElementsAre(::testing::HasSubstr("too large for float16")));
}

TEST(CudaPrecision, WeightsInFloat16RoundToTheNearest) {
  if (!has_tensor_cores()) GTEST_SKIP() << "this GPU multiplies only float32";
  const Program layer = dense_layer(floats_of({1, 6}, {1 + 0x1p-11F, 1 + 0x3p-11F, -65519, 0x3p-25F, 0x1p-25F, 0x7ffp-25F}));
  EXPECT_EQ(Engines(layer, {Products::Float16}).gpu.answer({floats_of({1, 1}, {1})}).front(),
            floats_of({1, 6}, {1, 1 + 0x1p-9F, -65504, 0x1p-23F, 0, 0x1p-14F}));
}

TEST(CudaPrecision, NarrowWeightsAreWidenedUnlessTheLayerMayRoundItsData) {
  Tensor weights = random_floats({12, 10});
  std::string halves;
  for (float& weight : weights.floats()) {
    const auto half = static_cast<uint16_t>(std::bit_cast<uint32_t>(weight) >> 16U);
    weight = from_bfloat16(half);
    halves.append(reinterpret_cast<const char*>(&half), sizeof half);
  }
  const Tensor x = random_floats({5, 12});
  Program layer = dense_layer(weights);
  const Tensor expected = reference_answer(layer, x);
  layer.steps[0].as<step::Constant>()->bytes = halves;
  layer.steps[0].as<step::Constant>()->narrow_format = NarrowFormat{Encoding::BFloat16}.numbers();
  EXPECT_LT(relative_error(Engines(layer).gpu.answer({x}).front(), expected), 3e-7);
  if (!has_tensor_cores()) return;
  layer.steps[1].layer()->arithmetic = BFloat16Arithmetic();
  EXPECT_THAT(relative_error(Engines(layer).gpu.answer({x}).front(), expected), is_between(3e-4, 4e-3));
}

}  // namespace
}  // namespace tfgraft::native
