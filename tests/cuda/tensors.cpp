#include "tensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <utility>

namespace tfgraft::native {
namespace {

/// Starts again with each test, so that a test meets the same numbers when it runs alone.
std::minstd_rand& random_of_test() {
  static std::minstd_rand random;
  static const ::testing::TestInfo* seeded_for = nullptr;
  const ::testing::TestInfo* test = ::testing::UnitTest::GetInstance()->current_test_info();
  if (std::exchange(seeded_for, test) != test) random.seed();
  return random;
}

::testing::AssertionResult are_near(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.type != Type::Float32 || actual.sizes != expected.sizes)
    return actual == expected ? ::testing::AssertionSuccess() : ::testing::AssertionFailure() << "they differ";
  const std::span<float> own = actual.floats();
  const std::span<float> wanted = expected.floats();
  double largest = 0;
  for (const float number : wanted)
    largest = std::isfinite(number) ? std::max<double>(largest, std::abs(number)) : largest;
  for (size_t i = 0; i < own.size(); ++i) {
    const bool is_equal = own[i] == wanted[i] || (std::isnan(own[i]) && std::isnan(wanted[i]));
    if (!is_equal && !(std::abs(own[i] - wanted[i]) <= tolerance * largest))
      return ::testing::AssertionFailure() << "element " << i << " is " << own[i] << ", not " << wanted[i];
  }
  return ::testing::AssertionSuccess();
}

}  // namespace

Tensor::Tensor(Type type, Sizes sizes) : type(type), sizes(std::move(sizes)) {
  words.assign(divide_up(bytes(), sizeof(int64_t)), 0x7a7a7a7a7a7a7a7a);
}

Tensor floats_of(const Sizes& sizes, const std::vector<float>& numbers) {
  Tensor tensor(Type::Float32, sizes);
  for (size_t i = 0; float& number : tensor.floats()) number = numbers[i++ % numbers.size()];
  return tensor;
}

Tensor integers_of(Type type, const Sizes& sizes, const Sizes& numbers) {
  Tensor tensor(type, sizes);
  for (int64_t i = 0, count = tensor.count(); i < count; ++i)
    std::memcpy(tensor.data() + (i * width_of(type)), &numbers[i % numbers.size()], width_of(type));
  return tensor;
}

Tensor random_floats(const Sizes& sizes) {
  std::minstd_rand& random = random_of_test();
  Tensor tensor(Type::Float32, sizes);
  for (float& number : tensor.floats()) number = static_cast<float>((0x1p-30 * static_cast<double>(random())) - 1);
  return tensor;
}

Tensor random_integers(Type type, const Sizes& sizes, int64_t low, int64_t end) {
  Sizes numbers(count_of(sizes));
  for (int64_t& number : numbers) number = std::uniform_int_distribution<int64_t>(low, end - 1)(random_of_test());
  return integers_of(type, sizes, numbers);
}

Tensors with_nan_and_infinities(Tensors tensors) {
  for (const Tensor& tensor : tensors) {
    if (tensor.type != Type::Float32 || tensor.count() == 0) continue;
    for (const float number : {NAN, -INFINITY, INFINITY}) tensor.floats()[random_of_test()() % tensor.count()] = number;
  }
  return tensors;
}

::testing::AssertionResult are_near(const Tensors& actual, const Tensors& expected, double tolerance) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << "the numbers of outputs differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (::testing::AssertionResult result = are_near(actual[i], expected[i], tolerance); !result)
      return result << ", in output " << i << " of sizes " << ::testing::PrintToString(expected[i].sizes);
  }
  return ::testing::AssertionSuccess();
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  double difference = 0;
  double whole = 0;
  for (int64_t i = 0; i < expected.count(); ++i) {
    difference += std::pow(static_cast<double>(actual.floats()[i]) - expected.floats()[i], 2);
    whole += std::pow(expected.floats()[i], 2);
  }
  return std::sqrt(difference / whole);
}

}  // namespace tfgraft::native
