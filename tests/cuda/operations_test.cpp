// Every elementwise operation, for every type, on all pairs of awkward numbers.
#include <gtest/gtest.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>

#include "all_operations.h"
#include "engines.h"

namespace tfgraft::native {
namespace {

/// A list of them, as a tensor of these sizes in which -1 stands for its length.
Tensor awkward_numbers(Type type, Sizes sizes) {
  std::vector<float> floats{NAN, 0x1p31F, 0x1p63F};
  for (const float size :
       {0.F, 1e-40F, 1e-8F, 0.3F, 0.5F, 1.F, 1.5F, 2.F, 2.5F, 7.F, 20.F, 100.F, 1e20F, FLT_MAX, INFINITY})
    floats.insert(floats.end(), {size, -size});
  Sizes integers{0, 1, -1, 2, -7, 7, 31, 32, 64, 255, 16777217, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
  if (type == Type::Bool) integers = {0, 1};
  std::ranges::replace(sizes, -1, type == Type::Float32 ? std::ssize(floats) : std::ssize(integers));
  return type == Type::Float32 ? floats_of(sizes, floats) : integers_of(type, sizes, integers);
}

/// The sign of a zero counts. A subnormal number stands for zero, and may or may not have been flushed.
bool is_same_float(float actual, float expected) {
  constexpr float kFewUnitsInTheLastPlace = 2e-6F;
  if (std::isnan(expected) || std::isnan(actual)) return std::isnan(expected) && std::isnan(actual);
  if (std::signbit(actual) != std::signbit(expected)) return false;
  if (std::isinf(expected) || std::isinf(actual)) return actual == expected;
  return std::abs(actual - expected) <= (kFewUnitsInTheLastPlace * std::abs(expected)) + FLT_MIN;
}

std::string element_of(const Tensor& tensor, int64_t position) {
  if (tensor.type == Type::Float32) return ::testing::PrintToString(tensor.floats()[position]);
  int64_t bits = 0;
  std::memcpy(&bits, tensor.data() + (position * width_of(tensor.type)), width_of(tensor.type));
  return std::to_string(bits);
}

void expect_same_answers(const AllOperations& all) {
  Sizes numbers(all.operations.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensors request{awkward_numbers(all.operand, {-1, 1}), awkward_numbers(all.operand, {-1}),
                        integers_of(Type::Int32, {std::ssize(numbers), 1, 1}, numbers)};
  Program program{.steps = {{step::Elementwise{{0, 1, 2}, all.formula}}}, .outputs = {{all.result, {}, 3}}};
  for (const Type type : all.input_types()) program.inputs.push_back({type});
  Engines engines(program);
  const Tensor actual = engines.gpu.answer(request).front();
  const Tensor expected = engines.cpu.answer(request).front();
  EXPECT_EQ(engines.watched.take_launches_on_cpu(), 0);
  const int64_t firsts = expected.sizes[1];
  const int64_t seconds = expected.sizes[2];
  for (int64_t i = 0; i < expected.count(); ++i) {
    const bool is_same = all.result == Type::Float32 ? is_same_float(actual.floats()[i], expected.floats()[i])
                                                     : element_of(actual, i) == element_of(expected, i);
    if (is_same) continue;
    ADD_FAILURE() << kOperations[static_cast<size_t>(all.operations[i / firsts / seconds])].name << " of "
                  << name_of(all.operand) << ' ' << element_of(request[0], i / seconds % firsts) << " and "
                  << element_of(request[1], i % seconds) << " is " << element_of(actual, i) << ", not "
                  << element_of(expected, i);
  }
}

TEST(CudaOperations, EachMeansWhatItDoesOnTheCpu) {
  std::set<Operation> tested;
  for (const AllOperations& all : formulas_of_all_operations()) {
    expect_same_answers(all);
    tested.insert(all.operations.begin(), all.operations.end());
  }
  for (auto number = static_cast<size_t>(Operation::Cast); number < static_cast<size_t>(Operation::Select); ++number) {
    const auto operation = static_cast<Operation>(number);
    EXPECT_TRUE(tested.contains(operation) || reads_whole_rows(operation)) << kOperations[number].name;
  }
}

TEST(CudaOperations, NeitherNanNorTheOtherInfinityIsAnExtreme) {
  const Tensors request{
      floats_of({4, 3}, {NAN, 2, 2, -INFINITY, -INFINITY, -FLT_MAX, NAN, NAN, NAN, 0, -0.F, INFINITY})};
  Engines engines(program_for(R"(x = input(f32)
                                 last = int(-1)
                                 largest = ArgMax(x,last) output_type=2
                                 output(largest))",
                              request, {Type::Int64}));
  EXPECT_EQ(engines.gpu.answer(request).front(), integers_of(Type::Int64, {4}, {1, 0, 0, 2}));
  engines.expect_agreement(request);
}

}  // namespace
}  // namespace tfgraft::native
