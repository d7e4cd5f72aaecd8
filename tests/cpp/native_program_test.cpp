// The native engine without TensorFlow: programs from the compiler, whole and damaged.
#include <gtest/gtest.h>

#include "program/codec.h"
#include "runtime/cluster_runner.h"
#include "runtime/native/program.h"
#include "tfgraft/backends/native/fuse/fusion.h"
#include "tfgraft/backends/native/lower/assembly.h"
#include "tfgraft/backends/native/lower/plain_steps.h"
#include "tfgraft/backends/native/lower/translation.h"
#include "tfgraft/formats/text_form.h"
#include "tfgraft/ops/op.h"

namespace tfgraft::native {
namespace {

/// All computations of the graph as one cluster.
Program lower(std::string_view text) {
  const Model model = parse_text_form(text);
  const ModelFacts facts(model);
  std::vector<Node*> members = topological_order(model.graph);
  std::erase_if(members, [](const Node* node) { return !is_computation(*node); });
  const tfgraft::Job job{extract_cluster(model, facts.regions().front(), facts, members)};
  lowering::Draft draft = lowering::translate(job);
  lowering::fuse(draft);
  return lowering::assemble(draft);
}

std::string kinds_of(const Program& program) {
  std::string kinds;
  for (const Step& step : program.steps) kinds += step.as<step::Constant>() ? "" : std::string(step.name()) + ' ';
  return kinds;
}

constexpr std::string_view kBlock = R"(graph(x: f32[?,2]) {
  layer = AddV2(BiasAdd(MatMul(x, f32[2,2]{1, 2, 3, 4}), f32[2]{1, -1}), x)
  swish = Mul(layer, Sigmoid(layer))
  centred = Sub(swish, Mean(swish, -1) {keep_dims=true})
  return Mul(centred, Rsqrt(AddV2(Mean(Square(centred), -1) {keep_dims=true}, 0.5)))
})";

constexpr std::string_view kAttention = R"(graph(q: f32[?,3,2,4], k: f32[?,3,2,4]) {
  scores = BatchMatMulV2(Transpose(q, i32[4]{0, 2, 1, 3}), Transpose(k, i32[4]{0, 2, 3, 1}))
  return Softmax(Mul(scores, 0.5))
})";

template <class... Kinds>
std::vector<Step> step_of_each_kind(const std::variant<Kinds...>& /*all kinds*/) {
  return {Step{Kinds{}}...};
}

// With a misspelt name, the op would stay in TensorFlow, and its examples would pass without the step.
TEST(NativeLowering, EachPlainStepIsNamedAfterAnOpWithAShapeRule) {
  for (const Step& each : step_of_each_kind(step::Kind())) {
    const Symbol op(each.name());
    if (lowering::blank_step_for(op)) {
      EXPECT_TRUE(entry_of(op).shape) << each.name();
    }
  }
}

TEST(NativeLowering, ALayerTakesItsBiasResidualAndActivationAndANormIsOneFormula) {
  EXPECT_EQ(kinds_of(lower(kBlock)), "Dense Formula ");
}

TEST(NativeLowering, ALayerTakesAnActivationFromBehindAReshapeThatFollowsItsBias) {
  EXPECT_EQ(kinds_of(lower(R"(graph(x: f32[?,2]) {
    return Tanh(Reshape(BiasAdd(MatMul(x, f32[2,2]{1, 2, 3, 4}), f32[2]{1, -1}), i32[3]{-1, 1, 2})) })")),
            "Dense Reshape ");
}

TEST(NativeLowering, TheTransposesOfAttentionAreOnlyAddressing) {
  EXPECT_EQ(kinds_of(lower(kAttention)), "BatchProduct Formula ");
}

TEST(NativeLowering, ALayerOnEdgesMovesToTheNodesOnlyIfThoseAreMultipliedAnyway) {
  const auto kinds_with_nodes = [](const std::string& nodes) {
    return kinds_of(lower("graph(x: f32[?,2], ids: i32[?]) { messages = MatMul(GatherV2(" + nodes +
                          ", ids, 0), f32[2,1]{1, 2}) return UnsortedSegmentSum(Tanh(messages), ids, 5) }"));
  };
  EXPECT_EQ(kinds_with_nodes("x"), "GatherV2 Dense UnsortedSegmentSum ");
  EXPECT_EQ(kinds_with_nodes("MatMul(x, f32[2,2]{1, 2, 3, 4})"), "Dense Dense Gather Formula UnsortedSegmentSum ");
}

TEST(NativeLowering, RowsOfAnotherLengthStayOutOfAFormula) {
  EXPECT_EQ(kinds_of(lower("graph(a: f32[?,5], b: f32[?,7]) { return Mul(Sum(a, -1) {keep_dims=true}, b) }")),
            "Formula Formula ");
}

/// On zeros, with 3 for each free size.
void run_program(const std::string& bytes, const Program& original) {
  const std::unique_ptr<runtime::Runner> runner = make_runner(bytes, {}, {});
  std::vector<std::vector<int64_t>> memory;
  const auto allocate = [&](size_t /*position*/, const Sizes& sizes) {
    return reinterpret_cast<char*>(memory.emplace_back(runtime::element_count(sizes)).data());
  };
  std::vector<runtime::Buffer> inputs;
  for (const Boundary& input : original.inputs) {
    Sizes sizes = input.sizes.value();
    std::ranges::replace(sizes, -1, 3);
    inputs.push_back({sizes, allocate(0, sizes)});
  }
  CallScope scope;
  runner->run(inputs, allocate, scope);
}

TEST(NativeProgram, ADamagedOneIsRefusedOrRunsWithinItsMemory) {
  int refused = 0;
  for (const std::string_view text : {kBlock, kAttention}) {
    const Program program = lower(text);
    const std::string whole = encode(program);
    run_program(whole, program);
    for (size_t at = 0; at < whole.size(); ++at) {
      EXPECT_THROW(decode(whole.substr(0, at)), std::invalid_argument);
      for (const int change : {1, -1}) {
        std::string damaged = whole;
        damaged[at] = static_cast<char>(damaged[at] + change);
        try {
          run_program(damaged, program);
        } catch (const std::invalid_argument&) {
          ++refused;
        } catch (const std::bad_alloc&) {
          ++refused;
        }
      }
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace tfgraft::native
