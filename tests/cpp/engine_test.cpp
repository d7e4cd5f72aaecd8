// The engine by itself: its plans, its stored form, and the CPU against the reference device.
#include <gmock/gmock.h>

#include <random>

#include "engine/cpu/device.h"
#include "engine/run/loaded_program.h"
#include "program/codec.h"
#include "program_text.h"
#include "reference_device.h"

namespace tfgraft::native {
namespace {

static_assert(kLastOperation == Operation::Select && static_cast<int>(Operation::Add) == 50,
              "stored programs hold these numbers, and the table must have a row for each");

LoadedProgram load_text(std::string_view text, const OpenDevice& device = cpu_device(this_machine())) {
  // Through the stored form, so that every case tests that too.
  return {std::make_shared<const Program>(decode(encode(parse_program(text)))), {}, device};
}

std::string plan_of(std::string_view text, const Sizes& sizes) {
  return describe(load_text(text).plan({{sizes}}, 1)->plan());
}

/// All outputs, one after another, for a program with one input.
std::vector<float> answer_to(const LoadedProgram& program, const Sizes& sizes, int threads) {
  std::minstd_rand random(7);
  std::vector<float> input(count_of(sizes));
  for (float& number : input) number = std::uniform_real_distribution<float>(-1, 1)(random);
  const std::unique_ptr<PlannedProgram> planned = program.plan({{sizes}}, threads);
  std::vector<std::vector<float>> outputs;
  std::vector<char*> tensors{reinterpret_cast<char*>(input.data())};
  for (const View& output : planned->plan().outputs)
    tensors.push_back(reinterpret_cast<char*>(outputs.emplace_back(output.count()).data()));
  planned->run(tensors);
  std::vector<float> all;
  for (const std::vector<float>& output : outputs) all.insert(all.end(), output.begin(), output.end());
  return all;
}

TEST(EnginePlans, ASliceOfATransposeIsOneCopy) {
  EXPECT_EQ(plan_of(R"(x = input(f32)
                       order = ints(1,0)
                       begins = ints(1,0)
                       sizes = ints(2,-1)
                       turned = Transpose(x,order)
                       part = Slice(turned,begins,sizes)
                       output(part))",
                    {3, 5}),
            "Copy b0+1[2,3]{1,5} -> b4[2,3]\n");
}

TEST(EnginePlans, WholeRowsAndTheOperandsOfAProductAreNotCopied) {
  EXPECT_EQ(plan_of(R"(x = input(f32)
                       rows = int(0)
                       columns = int(1)
                       top,bottom = Split(rows,x)
                       q,k = Split(columns,bottom)
                       y = BatchProduct(q,k) left_order=0,1 right_order=1,0 result_order=0,1
                       z = Formula(top) formula=Tanh(0)
                       output(y,z))",
                    {4, 6}),
            "BatchProduct b0+12[2,3]{6,1} b0+15[3,2]{1,6} -> b3[2,2]\nMap b0[2,6] -> b4[2,6]\n");
}

TEST(EnginePlans, ArithmeticOnSizesLeavesNoLaunch) {
  EXPECT_EQ(plan_of(R"(x = input(f32)
                       first = ints(0)
                       sizes = Shape(x) out_type=1
                       backwards = ReverseV2(sizes,first)
                       y = Reshape(x,backwards)
                       z = Formula(y) formula=Relu(0)
                       output(z))",
                    {2, 7}),
            "Map b0[7,2] -> b4[7,2]\n");
}

TEST(EnginePlans, ARefusalNamesItsNode) {
  const auto plan_misfit = [] {
    plan_of("x = input(f32)\n w = random(4,2)\n layer = Dense(x,w) depth_axes=1", {3, 5});
  };
  EXPECT_THAT(plan_misfit,
              ::testing::ThrowsMessage<std::invalid_argument>("layer: the matrices do not fit each other"));
}

TEST(StoredSteps, EachNameLeadsToAStepOfThatName) {
  for (const char* name :
       {"Pad", "PadV2", "Gather", "GatherV2", "Sum", "Prod", "Any", "All", "ArgMax", "ArgMin", "MaxPool", "AvgPool",
        "AvgPool3D", "ResizeBilinear", "TfGraftMaskedRecurrence", "BlockLSTMV2"})
    EXPECT_EQ(Step{*step::named(name)}.name(), name);
  EXPECT_THAT([] { from_record({.kind = "Later"}); },
              ::testing::ThrowsMessage<std::invalid_argument>(::testing::HasSubstr("upgrade tfgraft")));
}

int packed_panels = 0;

TEST(PackedWeights, ProgramsWithEqualWeightsPackThemOnce) {
  Kernels counting = best_kernels();
  counting.pack = [](MatrixView matrix, int64_t rows, int64_t columns, float* out) {
    ++packed_panels;
    best_kernels().pack(matrix, rows, columns, out);
  };
  const OpenDevice device = cpu_device({&counting, 1 << 20});
  const std::string layer = "x = input(f32)\n w = random(40,4)\n y = Dense(x,w) depth_axes=1 ";
  {
    const LoadedProgram plain = load_text(layer + "\n output(y)", device);
    const std::vector<float> sums = answer_to(plain, {3, 40}, 1);
    const std::vector<float> clamped = answer_to(load_text(layer + "formula=Relu(0)\n output(y)", device), {3, 40}, 1);
    EXPECT_EQ(packed_panels, 1);
    EXPECT_EQ(std::ranges::max(clamped), std::ranges::max(sums));
    EXPECT_EQ(answer_to(plain, {3, 40}, 1), sums);
  }
  answer_to(load_text(layer + "\n output(y)", device), {3, 40}, 1);
  EXPECT_EQ(packed_panels, 2) << "weights are freed with the last program that has them";
}

struct EngineCase {
  std::string name;
  std::string text;
  std::vector<Sizes> shapes;
  /// For each shape: the launches that the reference device lacks.
  int handed_over = 0;
};

const EngineCase kEngineCases[] = {
    {"InvertedResidual",
     R"(x = input(f32)
        expand = random(1,1,8,24)
        taps = random(3,3,24,1)
        project = random(1,1,24,8)
        bias = random(24)
        wide = Convolution(x,expand,bias) strides=1,1,1,1 padding=SAME has_bias=1 formula=Relu6(0)
        mixed = Convolution(wide,taps) strides=1,1,1,1 padding=SAME depthwise=1 formula=Sigmoid(0);Mul(0,1)
        y = Convolution(mixed,project,x) strides=1,1,1,1 padding=SAME has_residual=1
        small = MaxPool(y) ksize=1,3,3,1 strides=1,2,2,1 padding=SAME
        output(small))",
     {{1, 1, 1, 8}, {2, 64, 13, 8}, {0, 5, 5, 8}}},
    {"DataThatIsItsOwnResidual",
     R"(x = input(f32)
        taps = random(3,2,4,4)
        first = Formula(x) formula=Tanh(0)
        y = Convolution(first,taps,first) strides=1,1,1,1 dilations=1,2,1,1 padding=SAME has_residual=1
        output(y))",
     {{1, 300, 9, 4}}},
    {"HalfOfALayer",
     R"(x = input(f32)
        w = random(8,8)
        rows = int(0)
        both = Dense(x,w) depth_axes=1
        top,bottom = Split(rows,both)
        y = Dense(bottom,w) depth_axes=1 transpose_b=1 formula=Tanh(0)
        output(y))",
     {{2, 8}, {1600, 8}}},
    {"WinogradAndGroups",
     R"(x = input(f32)
        taps = random(3,3,32,32)
        grouped = random(2,2,8,12)
        axes = ints(0,2)
        y = Convolution(x,taps) strides=1,1,1,1 padding=SAME formula=Relu(0)
        z = Convolution(y,grouped) strides=1,2,1,1 padding=EXPLICIT explicit_paddings=0,0,2,0,0,1,0,0
        mean = Mean(z,axes)
        output(z,mean))",
     {{1, 12, 13, 32}}},
    {"TransposedConvolutions",
     R"(x = input(f32)
        taps = random(3,5,4,4)
        bias = random(4)
        sizes = Shape(x) out_type=1
        small = Convolution(x,taps) strides=1,2,3,1 padding=SAME
        y = TransposedConvolution(small,taps,bias,x,sizes) strides=1,2,3,1 padding=SAME has_bias=1 has_residual=1
        z = TransposedConvolution(y,taps,sizes) strides=1,1,1,1 padding=SAME formula=Relu(0)
        output(z))",
     {{1, 1, 1, 4}, {2, 7, 10, 4}, {1, 130, 6, 4}}},
    {"Attention",
     R"(x = input(f32)
        last = int(-1)
        q,k,v = Split(last,x)
        scores = BatchProduct(q,k) left_order=0,2,1,3 right_order=0,2,3,1 result_order=0,1,2,3
        shares = Formula(scores) formula=Softmax(0)
        y = Einsum(shares,v) left=bhqk right=bkhd result=bqhd
        output(y))",
     {{1, 1, 2, 12}, {3, 21, 4, 15}},
     1},
    {"Movement",
     R"(x = input(f32)
        last = int(-1)
        ids = ints(2,0,2)
        margins = ints(0,0,1,2,2,0)
        axes = ints(1)
        picked = GatherV2(x,ids,last)
        backwards = ReverseV2(x,axes)
        joined = ConcatV2(picked,backwards,last)
        zeros = Pad(joined,margins)
        mirrored = MirrorPad(x,margins) mode=SYMMETRIC
        output(zeros,mirrored,x))",
     {{2, 5, 3}}},
    {"BestOfManyScores",
     R"(x = input(f32)
        w = random(6,2500)
        bias = random(2500)
        k = int(7)
        scores = Dense(x,w,bias) depth_axes=1 has_bias=1 formula=Tanh(0)
        best,columns = TopKV2(scores,k) sorted=1 index_type=1
        output(best))",
     {{1, 6}, {3, 7, 6}, {150, 6}},
     1},
    {"Lstm",
     R"(x = input(f32)
        w = random(160,5)
        recurrent = random(160,40)
        bias = random(160)
        state = random(6,40)
        all,h,c = TfGraftRecurrence(x,w,recurrent,bias,state,state) cell=lstm
        output(all,h,c))",
     {{0, 6, 5}, {4, 6, 5}}},
};

class CpuDeviceTest : public ::testing::TestWithParam<EngineCase> {};

TEST_P(CpuDeviceTest, AgreesWithTheReferenceDeviceOnAnyThreadsAndCache) {
  int handed_over = 0;
  const LoadedProgram reference = load_text(GetParam().text, reference_device(handed_over));
  for (const Sizes& shape : GetParam().shapes) {
    handed_over = 0;
    const std::vector<float> expected = answer_to(reference, shape, 1);
    EXPECT_EQ(handed_over, GetParam().handed_over);
    // The small caches make chains.
    for (const auto& [threads, kib] : {std::pair(1, 1024), {1, 16}, {3, 8}, {8, 4}, {32, 1024}}) {
      const std::vector<float> actual =
          answer_to(load_text(GetParam().text, cpu_device({&best_kernels(), kib << 10})), shape, threads);
      const auto is_near = [](float a, float b) { return std::abs(a - b) <= 1e-4F; };
      EXPECT_TRUE(std::ranges::equal(actual, expected, is_near))
          << ::testing::PrintToString(shape) << " on " << threads << " threads with " << kib << " KiB";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Engine, CpuDeviceTest, ::testing::ValuesIn(kEngineCases),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace tfgraft::native
