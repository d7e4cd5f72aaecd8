// What happens around the kernels: legs on the CPU, bad requests, device memory, other callers and a lack of memory.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <thread>

#include "emulator/controls.h"
#include "engine/cuda/driver/gpu.h"
#include "engine/cuda/driver/resources.h"
#include "engine/run/profile.h"
#include "engines.h"
#include "setting.h"

namespace tfgraft::native {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

constexpr std::string_view kTwoLayers = R"(x = input(f32)
                                           w = random(8,8)
                                           hidden = Dense(x,w) depth_axes=1 formula=Relu(0)
                                           y = Dense(hidden,w,x) depth_axes=1 has_residual=1
                                           output(y))";

/// The GPU takes no copy with seven axes that do not merge, so the legs are GPU, CPU, GPU, CPU. Each side reads
/// what the other wrote, and both write parts of `joined`.
constexpr std::string_view kFourLegs = R"(x = input(f32)
                                            w = random(2,2)
                                            order = ints(6,5,4,3,2,1,0)
                                            first = int(0)
                                            a = Dense(x,w) depth_axes=1
                                            turned = Transpose(a,order)
                                            joined = ConcatV2(a,turned,x,first)
                                            b = Dense(joined,w) depth_axes=1
                                            c = Transpose(b,order)
                                            output(a,joined,c))";
const Sizes kSevenAxes{2, 2, 3, 2, 3, 2, 2};

TEST(CudaCalls, TheCpuRunsWhatTheGpuDoesNotTake) {
  Engines(program_for(kFourLegs, {})).expect_agreement({random_floats(kSevenAxes)}, kFloat32Tolerance, 2);
}

TEST(CudaCalls, LargeTensorsCrossInPieces) {
  const Program program = program_for(R"(x = input(f32)
                                         begins = ints(0,7)
                                         sizes = ints(-1,1)
                                         column = Slice(x,begins,sizes)
                                         output(column))",
                                      {});
  Engines(program).expect_agreement({random_floats({1100, 1000})}, 0);
}

TEST(CudaCalls, ValuesThatComeFromSizesReachTheGpu) {
  const Program program = program_for(R"(x = input(f32)
                                         first = int(0)
                                         sizes = Shape(x) out_type=1
                                         twice = ConcatV2(sizes,sizes,first)
                                         output(twice))",
                                      {}, {Type::Int32});
  EXPECT_EQ(Engines(program).gpu.answer({random_floats({3, 5})}).front(), integers_of(Type::Int32, {4}, {3, 5}));
}

std::string complaint_of(const Engine& engine, const Tensors& request) {
  try {
    engine.answer(request);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return {};
}

/// Each bad request must be refused in the CPU's words, and leave the next one sound.
void expect_refusals(std::string_view text, const Tensors& good, const std::vector<Tensors>& bad_requests) {
  Engines engines(program_for(text, good));
  for (const Tensors& bad : bad_requests) {
    const std::string complaint = complaint_of(engines.cpu, bad);
    ASSERT_NE(complaint, "");
    EXPECT_EQ(complaint_of(engines.gpu, bad), complaint);
    engines.expect_agreement(good);
  }
}

Tensor ids_of(const Sizes& ids) { return integers_of(Type::Int64, {std::ssize(ids)}, ids); }

TEST(CudaRefusals, TheFirstBadIndexOfTheFirstLookupIsNamed) {
  expect_refusals(R"(a = input(i32)
                     b = input(i32)
                     table = random(5,4)
                     fine = Gather(table,a)
                     lookup = Gather(table,b)
                     later = Gather(table,b)
                     output(fine,lookup,later))",
                  {ids_of({0}), ids_of({4, 0})},
                  {{ids_of({0}), ids_of({1, 5, 9})}, {ids_of({0}), ids_of({-1})}, {ids_of({0}), ids_of({1LL << 32})}});
}

TEST(CudaRefusals, ALengthMustBeWithinTheSteps) {
  const Tensor x = random_floats({2, 3});
  expect_refusals(R"(x = input(f32)
                     lengths = input(i32)
                     reversed = ReverseSequence(x,lengths) batch_dim=0 seq_dim=1
                     output(reversed))",
                  {x, ids_of({3, 0})},
                  {{x, ids_of({1, 4})}, {x, ids_of({-1, 1})}, {random_floats({2, 0}), ids_of({0, 1})}});
  const auto with_length = [](int64_t length) {
    return Tensors{integers_of(Type::Int64, {}, {length}), random_floats({2, 1, 1})};
  };
  expect_refusals(R"(length = input(i32)
                     x = input(f32)
                     state = random(1,1)
                     w = random(2,4)
                     peephole = random(1)
                     bias = random(4)
                     scalar = random()
                     i,c,f,o,ci,co,h = BlockLSTM(length,x,state,state,w,peephole,peephole,peephole,bias,scalar,scalar)
                     output(h))",
                  with_length(2), {with_length(3), with_length(-1)});
}

TEST(CudaRefusals, BagsNeedSortedIdsAndIndicesInTheTable) {
  expect_refusals(R"(indices = input(i32)
                     ids = input(i32)
                     table = random(6,5)
                     count = int(5)
                     sums = SparseSegmentSumWithNumSegments(table,indices,ids,count)
                     means = SparseSegmentMeanWithNumSegments(table,indices,ids,count)
                     scaled = SparseSegmentSqrtNWithNumSegments(table,indices,ids,count)
                     output(sums,means,scaled))",
                  {ids_of({5, 0, 0, 2, 3, 1}), ids_of({1, 1, 1, 3, 3, 3})},
                  {{ids_of({0, 1}), ids_of({2, 1})},
                   {ids_of({0, 1}), ids_of({-1, 1})},
                   {ids_of({0, 1}), ids_of({0, 5})},
                   {ids_of({0, 6}), ids_of({0, 1})}});
}

TEST(CudaRefusals, SegmentsNeedIdsInTheResultAndRowsInTheData) {
  expect_refusals(R"(ids = input(i32)
                     rows = input(i32)
                     table = random(6,5)
                     count = int(3)
                     sums = UnsortedSegmentSum(table,ids,count,rows) has_rows=1
                     output(sums))",
                  {ids_of({2, -1, 0}), ids_of({5, 0, 0})},
                  {{ids_of({0, 3}), ids_of({0, 1})}, {ids_of({0, -1}), ids_of({0, 6})}, {ids_of({0}), ids_of({-1})}});
}

/// Runs the plan with every tensor in device memory, so many bytes into its allocation.
Tensors answer_in_device_memory(const PlannedProgram& planned, const Tensors& inputs, int64_t misalignment) {
  Tensors all = inputs;
  for (const View& output : planned.plan().outputs) all.emplace_back(output.type, output.sizes);
  const cuda::ContextScope scope;
  const cuda::Stream stream;
  std::vector<cuda::Allocation> memory;
  std::vector<char*> addresses;
  for (const Tensor& tensor : all) {
    memory.push_back(cuda::Allocation::on_device(misalignment + tensor.bytes()));
    stream.copy(addresses.emplace_back(memory.back().data() + misalignment), tensor.data(), tensor.bytes());
  }
  stream.await();
  planned.run(addresses);
  for (size_t i = 0; i < all.size(); ++i) stream.copy(all[i].data(), addresses[i], all[i].bytes());
  stream.await();
  EXPECT_TRUE(std::equal(inputs.begin(), inputs.end(), all.begin())) << "an input has changed";
  return {all.begin() + std::ssize(inputs), all.end()};
}

TEST(CudaCalls, TensorsMayLieInDeviceMemory) {
  constexpr std::string_view kAllOnTheCpu = R"(x = input(f32)
                                               order = ints(6,5,4,3,2,1,0)
                                               y = Transpose(x,order)
                                               output(y))";
  for (const auto& [text, sizes] :
       {std::pair(kTwoLayers, Sizes{5, 8}), {kFourLegs, kSevenAxes}, {kAllOnTheCpu, kSevenAxes}}) {
    Engines engines(program_for(text, {}));
    const Tensors request{random_floats(sizes)};
    const std::unique_ptr<PlannedProgram> planned = engines.gpu.plan(request);
    const Tensors from_host = Engine::answer(*planned, request);
    for (const int64_t misalignment : {0, 4, 0})
      EXPECT_TRUE(answer_in_device_memory(*planned, request, misalignment) == from_host) << text << misalignment;
  }
}

TEST(CudaCalls, CallersAtOnceGetTheBitsOfOneAlone) {
  constexpr int kCallers = 4;
  constexpr int kRounds = 20;
  Engines engines(program_for(kTwoLayers, {}));
  const std::unique_ptr<PlannedProgram> shared = engines.gpu.plan({random_floats({9, 8})});
  std::vector<Tensors> requests;
  std::vector<Tensors> answers;
  for (int i = 0; i < kCallers; ++i)
    answers.push_back(Engine::answer(*shared, requests.emplace_back(Tensors{random_floats({9, 8})})));
  const Engines cold(program_for(kTwoLayers, {}));
  std::vector<std::jthread> callers;
  for (int i = 0; i < kCallers; ++i) {
    callers.emplace_back([&, i] {
      for (int round = 0; round < kRounds; ++round) {
        EXPECT_TRUE(cold.gpu.answer(requests[i]) == answers[i]);
        EXPECT_TRUE(Engine::answer(*shared, requests[i]) == answers[i]);
      }
    });
  }
}

TEST(CudaCalls, AProfileHasTheTimeOfEachStep) {
  Engines engines(program_for(kFourLegs, {}));
  const Tensors request{random_floats(kSevenAxes)};
  start_profile();
  const Tensors answer = engines.gpu.answer(request);
  std::map<std::string, bool> is_on_gpu;
  for (const StepTotal& total : finish_profile()) is_on_gpu[total.node] = total.is_on_gpu;
  EXPECT_THAT(is_on_gpu, ::testing::IsSupersetOf({Pair("a", true), Pair("b", true)}));
  EXPECT_THAT(is_on_gpu, ::testing::Contains(Pair(::testing::_, false)));
  EXPECT_TRUE(are_near(answer, engines.cpu.answer(request), kFloat32Tolerance));
}

TEST(CudaCalls, AForkedChildRunsOnTheCpuAndSaysSo) {
  auto engines = std::make_unique<Engines>(program_for(kTwoLayers, {}));
  const Tensors request{random_floats({3, 8})};
  std::unique_ptr<PlannedProgram> planned = engines->gpu.plan(request);
  const Tensors expected = Engine::answer(*planned, request);
  const pid_t child = fork();
  if (child == 0) {
    EXPECT_THAT(cuda_obstacle(), HasSubstr("forked"));
    EXPECT_TRUE(are_near(Engine::answer(*planned, request), expected, kFloat32Tolerance));
    engines->expect_agreement(request, 0, 2);
    EXPECT_THAT(engines->watched.take_fallbacks(), ElementsAre(HasSubstr("forked")));
    planned.reset();
    engines.reset();
    _exit(HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(Engine::answer(*planned, request) == expected);
}

/// These look inside the emulator.
class EmulatedCalls : public ::testing::Test {
 protected:
  void SetUp() override {
    if (setting.emulator.empty()) GTEST_SKIP() << "only the emulator counts and limits its memory";
  }

  template <class Function>
  static Function* exported(const char* name) {
    return reinterpret_cast<Function*>(dlsym(dlopen(setting.emulator.c_str(), RTLD_NOW), name));
  }
  static emulator::Counts counts() {
    emulator::Counts counts{};
    exported<decltype(tfgraft_emulator_counts)>("tfgraft_emulator_counts")(&counts);
    return counts;
  }
  static void limit_memory(int64_t bytes) {
    exported<decltype(tfgraft_emulator_limit_memory)>("tfgraft_emulator_limit_memory")(bytes);
  }
};

TEST_F(EmulatedCalls, AGraphIsBuiltForTheSecondCallAndKept) {
  Engines engines(program_for(kTwoLayers, {}));
  const Tensors request{random_floats({3, 8})};
  const std::unique_ptr<PlannedProgram> planned = engines.gpu.plan(request);
  const emulator::Counts before = counts();
  for (int call = 0; call < 4; ++call) {
    const Tensors other{random_floats({3, 8})};
    EXPECT_TRUE(are_near(Engine::answer(*planned, other), engines.cpu.answer(other), kFloat32Tolerance));
    EXPECT_EQ(counts().graphs_run - before.graphs_run, call);
    EXPECT_EQ(counts().graphs, std::min(call, 1));
  }
}

TEST_F(EmulatedCalls, SiblingLayersTakeOneKernelAndEachHasItsTime) {
  Engines engines(program_for(R"(x = input(f32)
                                 a = random(8,8)
                                 b = random(8,8)
                                 c = random(8,8)
                                 q = Dense(x,a) depth_axes=1
                                 k = Dense(x,b) depth_axes=1
                                 v = Dense(x,c) depth_axes=1
                                 output(q,k,v))",
                              {}));
  const Tensors request{random_floats({5, 8})};
  const int64_t before = counts().kernels_run;
  start_profile();
  const Tensors answer = engines.gpu.answer(request);
  EXPECT_EQ(std::ranges::count_if(finish_profile(), &StepTotal::is_on_gpu), 3);
  // The other one fetches the input.
  EXPECT_EQ(counts().kernels_run - before, 2);
  EXPECT_TRUE(are_near(answer, engines.cpu.answer(request), kFloat32Tolerance));
}

TEST_F(EmulatedCalls, WeightsTakeTheMemoryThatEarlierCallsLeftIdle) {
  Engines first(program_for(kTwoLayers, {}));
  first.expect_agreement({random_floats({200, 8})});
  limit_memory(counts().device_bytes);
  Engines(program_for(kTwoLayers, {})).expect_agreement({random_floats({2, 8})});
  limit_memory(INT64_MAX);
}

TEST_F(EmulatedCalls, AThousandShapesHoldWhatTheLargestDoesAndAllIsGivenBack) {
  {
    Engines engines(program_for(kTwoLayers, {}));
    engines.expect_agreement({random_floats({10, 1, 1, 1, 8})});
    const emulator::Counts before = counts();
    // The ones in other places make each shape new, and keep it small.
    for (int64_t i = 0; i < 1000; ++i) {
      Sizes sizes(1 + (i / 100) + (i / 10 % 10), 1);
      sizes[i / 100] = 1 + (i % 10);
      const Tensors request{random_floats(joined({sizes, {8}}))};
      const std::unique_ptr<PlannedProgram> planned = engines.gpu.plan(request);
      ASSERT_TRUE(Engine::answer(*planned, request) == Engine::answer(*planned, request));
    }
    EXPECT_EQ(counts().device_bytes, before.device_bytes);
    EXPECT_EQ(counts().pinned_bytes, before.pinned_bytes);
    EXPECT_EQ(counts().streams, 1);
  }
  const emulator::Counts left = counts();
  EXPECT_EQ(left.device_bytes + left.pinned_bytes + left.streams + left.graphs, 0);
}

TEST_F(EmulatedCalls, WithNoRoomForWeightsThePlanRunsOnTheCpu) {
  Engines engines(program_for(kTwoLayers, {}));
  limit_memory(0);
  engines.expect_agreement({random_floats({3, 8})}, 0, 2);
  engines.expect_agreement({random_floats({4, 8})}, 0, 2);
  limit_memory(INT64_MAX);
  engines.expect_agreement({random_floats({5, 8})});
  EXPECT_THAT(engines.watched.take_fallbacks(), ElementsAre(HasSubstr("out of memory")));
}

TEST_F(EmulatedCalls, WithNoRoomForACallOnlyThatCallRunsOnTheCpu) {
  Engines engines(program_for(kTwoLayers, {}));
  engines.expect_agreement({random_floats({2, 8})});
  const Tensors large{random_floats({200, 8})};
  const std::unique_ptr<PlannedProgram> planned = engines.gpu.plan(large);
  limit_memory(counts().device_bytes);
  EXPECT_TRUE(Engine::answer(*planned, large) == engines.cpu.answer(large));
  EXPECT_EQ(engines.watched.take_launches_on_cpu(), 2);
  engines.expect_agreement({random_floats({2, 8})});
  limit_memory(INT64_MAX);
  EXPECT_TRUE(are_near(Engine::answer(*planned, large), engines.cpu.answer(large), kFloat32Tolerance));
  EXPECT_EQ(engines.watched.take_launches_on_cpu(), 0);
  EXPECT_THAT(engines.watched.take_fallbacks(), ElementsAre(HasSubstr("out of memory")));
}

}  // namespace
}  // namespace tfgraft::native
