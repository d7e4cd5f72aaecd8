// Hopper's layers: each way to cut one into blocks, and the tensors that lie between them in 16 bits.
#include <gmock/gmock.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "engine/cuda/driver/gpu.h"
#include "engine/cuda/launching/layer_tiles.h"
#include "engine/cuda/launching/rewriting.h"
#include "engines.h"
#include "setting.h"

namespace tfgraft::native {
namespace {

struct Precision {
  Arithmetic arithmetic;
  cuda::Multiplier multiplier;
  /// For a few layers.
  double tolerance;
};

const Precision kPrecisions[] = {{FloatArithmetic(), cuda::Multiplier::SplitFloat32, kFloat32Tolerance},
                                 {Tf32Arithmetic(), cuda::Multiplier::Tf32, 4e-3},
                                 {Float16Arithmetic(), cuda::Multiplier::Float16, 4e-3},
                                 {BFloat16Arithmetic(), cuda::Multiplier::BFloat16, 3e-2}};

class HopperLayers : public ::testing::TestWithParam<Precision> {
 protected:
  void SetUp() override {
    if (cuda::Gpu::usable().traits().capability != cuda::kHopper) GTEST_SKIP() << "this GPU is not a Hopper";
  }

  /// Against float32 on the CPU, and with the same bits from a graph.
  static void expect_agreement(std::string_view text, const Tensors& request, const GpuChoices& choices = {}) {
    const Program program = program_for(text, request);
    WatchedGpu watched(choices);
    const Engine gpu(with_arithmetic(program, GetParam().arithmetic), watched.device());
    const std::unique_ptr<PlannedProgram> planned = gpu.plan(request);
    const Tensors first = Engine::answer(*planned, request);
    EXPECT_TRUE(are_near(first, Engines(program).cpu.answer(request), GetParam().tolerance));
    EXPECT_TRUE(Engine::answer(*planned, request) == first);
    EXPECT_EQ(watched.take_launches_on_cpu(), 0);
  }
};

/// Looks among many small layers and GPUs for one that takes each tile, each number of splits, and several turns.
TEST_P(HopperLayers, EachCutAgreesWithTheCpu) {
  const int64_t line = cuda::kLineBytes / width_of(cuda::operand_type_of(GetParam().multiplier));
  std::set<std::tuple<int, int, int, int, bool>> tried;
  for (const int64_t rows : {70, 300, 1100}) {
    for (const int64_t depth_tiles : {1, 3, 9, 33}) {
      for (const int64_t columns : {24, 56, 88, 136, 248}) {
        for (const int64_t multiprocessors : {1, 2, 4, 8, 64}) {
          cuda::GpuTraits gpu = cuda::Gpu::usable().traits();
          gpu.multiprocessors = multiprocessors;
          const cuda::LayerCut cut = cuda::best_cut({GetParam().multiplier, rows, columns, 1, depth_tiles, false}, gpu);
          const bool has_turns = cut.tiles > 2 * cut.clusters;
          if (!tried.emplace(cut.tile.rows, cut.tile.columns, cut.tile.teams, cut.splits, has_turns).second) continue;
          const int64_t depth = (depth_tiles * line) - 8;
          const std::string text =
              "x = input(f32)\n r = input(f32)\n w = random(" + std::to_string(depth) + ',' + std::to_string(columns) +
              ")\n bias = random(" + std::to_string(columns) +
              ")\n y = Dense(x,w,bias,r) depth_axes=1 has_bias=1 has_residual=1 formula=Relu(0)\n output(y)";
          SCOPED_TRACE(text + " on " + std::to_string(rows) + " rows and " + std::to_string(multiprocessors) +
                       " multiprocessors");
          expect_agreement(text, {random_floats({rows, depth}), random_floats({rows, columns})}, {multiprocessors});
        }
      }
    }
  }
  EXPECT_GE(tried.size(), 8);
}

/// Each kind of launch that can read or write 16 bits does so here.
constexpr std::string_view kImageBlocks = R"(x = input(f32)
    stem = random(3,3,3,16)
    taps = random(3,3,16,1)
    dilated = random(2,3,16,1)
    mixing = random(1,1,16,16)
    wide = random(3,3,32,5)
    classes = random(16,3)
    bias = random(16)
    margins = ints(0,0,1,1,1,1,0,0)
    larger = ints(6,7)
    sides = ints(1,2)
    last = int(-1)
    a = Convolution(x,stem,bias) strides=1,2,2,1 padding=SAME has_bias=1 formula=Relu(0)
    padded = Pad(a,margins)
    b = MaxPool(padded) ksize=1,3,3,1 strides=1,2,2,1 padding=VALID
    c = Convolution(b,taps,bias) strides=1,1,1,1 padding=SAME depthwise=1 has_bias=1 formula=Relu6(0)
    d = Convolution(c,mixing,b) strides=1,1,1,1 padding=SAME has_residual=1
    e = Convolution(d,dilated) strides=1,1,1,1 dilations=1,2,1,1 padding=SAME depthwise=1
    f = Convolution(e,mixing) strides=1,1,1,1 padding=SAME
    smooth = AvgPool(f) ksize=1,2,2,1 strides=1,1,1,1 padding=SAME
    joined = ConcatV2(smooth,d,last)
    resized = ResizeBilinear(joined,larger)
    y = Convolution(resized,wide) strides=1,1,1,1 padding=SAME
    mean = Mean(f,sides)
    z = Dense(mean,classes) depth_axes=1
    output(y,z))";

constexpr std::string_view kEncoder = R"(x = input(f32)
    mask = input(f32)
    wq = random(32,32)
    wk = random(32,32)
    wv = random(32,32)
    up = random(32,40)
    down = random(40,32)
    bias = random(32)
    heads = ints(1,-1,2,16)
    rows = ints(1,-1,32)
    a = Dense(x,wq,bias) depth_axes=1 has_bias=1
    b = Dense(x,wk) depth_axes=1
    c = Dense(x,wv) depth_axes=1
    q = Reshape(a,heads)
    k = Reshape(b,heads)
    v = Reshape(c,heads)
    attended = Attention(q,k,v,mask) has_mask=1 scale=1008981770 query_order=0,2,1,3 key_order=0,2,1,3 value_order=0,2,1,3 result_order=0,2,1,3
    merged = Reshape(attended,rows)
    sum = Dense(merged,wq,x) depth_axes=1 has_residual=1
    centred = Formula(sum,bias) formula=Mean(0);Sub(0,2);Mul(3,1)
    hidden = Dense(centred,up) depth_axes=1 formula=Sigmoid(0);Mul(0,1)
    out = Dense(hidden,down,centred) depth_axes=1 has_residual=1
    y = Formula(out,bias) formula=Add(0,1)
    output(y))";

TEST_P(HopperLayers, ImageBlocksAgreeWithTheCpu) {
  expect_agreement(kImageBlocks, {random_floats({1, 5, 4, 3})});
  expect_agreement(kImageBlocks, {random_floats({9, 22, 19, 3})}, {1});
  if (setting.has_real_sizes) expect_agreement(kImageBlocks, {random_floats({32, 224, 224, 3})});
}

TEST_P(HopperLayers, AnEncoderAgreesWithTheCpu) {
  for (const int64_t length : {1, 5, setting.has_real_sizes ? 4000 : 150})
    expect_agreement(kEncoder, {random_floats({1, length, 32}), random_floats({length})});
}

INSTANTIATE_TEST_SUITE_P(Each, HopperLayers, ::testing::ValuesIn(kPrecisions),
                         [](const auto& each) { return cuda::name_of(each.param.multiplier); });

/// The type in which a Hopper stores each launch's first result.
std::vector<Type> stored_types(const Program& program, const Tensors& request) {
  const Engines engines(program);
  cuda::SharedOutPlan work{engines.gpu.plan(request)->plan()};
  work.is_for_gpu.assign(work.plan.launches.size(), true);
  cuda::narrow_tensors(work, {cuda::kHopper, 132, 227 << 10});
  std::vector<Type> types;
  for (const Launch& launch : work.plan.launches) types.push_back(operands_of(launch).back().view->type);
  return types;
}

constexpr std::string_view kFourLayers = R"(x = input(f32)
                                            w = random(8,8)
                                            a = Dense(x,w) depth_axes=1
                                            b = Dense(a,w) depth_axes=1
                                            c = Dense(b,w) depth_axes=1
                                            y = Dense(c,w) depth_axes=1
                                            output(y))";

TEST(NarrowTensors, OnlyTheOperandsOfNarrowLayersAreNarrow) {
  Program program = with_arithmetic(program_for(kFourLayers, {}), Float16Arithmetic());
  const Tensors request{random_floats({20, 8})};
  using enum Type;
  EXPECT_THAT(stored_types(program, request), ::testing::ElementsAre(Float16, Float16, Float16, Float32));
  program.steps[2].layer()->arithmetic = FloatArithmetic();
  program.steps[4].layer()->arithmetic = BFloat16Arithmetic();
  EXPECT_THAT(stored_types(program, request), ::testing::ElementsAre(Float32, Float16, Float32, Float32));
}

TEST(NarrowTensors, WhatPassesBetweenExactLaunchesStaysExact) {
  const Program program = program_for(R"(x = input(f32)
                                         w = random(8,8)
                                         last = int(-1)
                                         squares = Formula(x) formula=Square(0)
                                         scores = Dense(squares,w) depth_axes=1
                                         whole = Formula(squares) formula=Floor(0)
                                         joined = ConcatV2(scores,whole,last)
                                         y = Formula(joined) formula=Neg(0)
                                         output(y))",
                                      {});
  EXPECT_THAT(stored_types(with_arithmetic(program, Float16Arithmetic()), {random_floats({20, 8})}),
              ::testing::Each(Type::Float32));
}

TEST(NarrowTensors, AResultThatOverflowsSendsTheRequestToTheCpu) {
  if (cuda::Gpu::usable().traits().capability != cuda::kHopper) GTEST_SKIP() << "this GPU is not a Hopper";
  Program program = with_arithmetic(program_for(kFourLayers, {}), Float16Arithmetic());
  const Tensor ones = floats_of({8, 8}, {1});
  program.steps[0].as<step::Constant>()->bytes.assign(ones.data(), ones.bytes());
  Engines engines(program);
  for (const int64_t rows : {1, 20}) {
    engines.expect_agreement({floats_of({rows, 8}, {200})}, 0, 4);
    EXPECT_THAT(engines.watched.take_fallbacks(),
                ::testing::ElementsAre(::testing::HasSubstr("too large for float16")));
    engines.expect_agreement({floats_of({rows, 8}, {100})}, 0);
  }
}

}  // namespace
}  // namespace tfgraft::native
