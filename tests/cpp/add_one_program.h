// A stand-in for a backend, to test the runners with.
#pragma once

#include <gtest/gtest.h>

#include <numeric>

#include "property.h"
#include "runtime/openvino/inexact_program.h"
#include "runtime/row_splitter.h"
#include "runtime/runner.h"

namespace tfgraft::runtime {

inline void add_one(const Buffer& input, char* output, int32_t extra = 0) {
  const std::span numbers(reinterpret_cast<const int32_t*>(input.data), element_count(input.sizes));
  std::ranges::transform(numbers, reinterpret_cast<int32_t*>(output), [&](int32_t each) { return each + 1 + extra; });
}

class AddOneCall : public Call {
 public:
  AddOneCall(Buffer input, int32_t error) : input_(std::move(input)), error_(error) {}
  void bind_output(size_t /*output*/, char* data) override { output_ = data; }
  void run() override { add_one(input_, output_, error_); }
  void start() override {}
  void wait() override { run(); }
  void check_values() const override {}
  Buffer output(size_t /*output*/) const override { throw std::logic_error("the output is bound"); }

 private:
  Buffer input_;
  int32_t error_;
  char* output_ = nullptr;
};

class AddOneExecutable : public Executable {
 public:
  AddOneExecutable(const Sizes& sizes, int32_t error) : spec_{sizeof(int32_t), sizes}, error_(error) {}
  std::span<const TensorSpec> outputs() const override { return {&spec_, 1}; }
  std::unique_ptr<Call> prepare(std::span<const Buffer> inputs) override {
    EXPECT_EQ(inputs.front().sizes, spec_.sizes);
    return std::make_unique<AddOneCall>(inputs.front(), error_);
  }

 private:
  TensorSpec spec_;
  int32_t error_;
};

/// Adds 1 to a matrix of int32, but is wrong if the matrix has `wrong_rows` rows.
class AddOneProgram : public openvino::InexactProgram {
 public:
  explicit AddOneProgram(int64_t wrong_rows = -1) : wrong_rows_(wrong_rows) {}
  const std::vector<TensorSpec>& inputs() const override { return specs_; }
  const std::vector<TensorSpec>& outputs() const override { return specs_; }
  openvino::ElementKind input_kind(size_t /*input*/) const override { return openvino::ElementKind::Other; }
  openvino::ElementKind output_kind(size_t /*output*/) const override { return openvino::ElementKind::Other; }
  std::span<const std::string_view> weights() const override { return {}; }
  bool has_guarded_form() const override { return false; }
  std::shared_ptr<Executable> compile_guarded(const Specialization& specialization, int threads) const override {
    return compile(specialization, threads);
  }
  std::shared_ptr<Executable> compile(const Specialization& specialization, int /*threads*/) const override {
    const Sizes& sizes = specialization.sizes.front();
    return std::make_shared<AddOneExecutable>(sizes, sizes.front() == wrong_rows_ ? 1 : 0);
  }

 private:
  std::vector<TensorSpec> specs_{{sizeof(int32_t), Sizes{-1, -1}}};
  int64_t wrong_rows_;
};

inline bool adds_one(Runner& runner, const Sizes& sizes) {
  std::vector<int32_t> input(element_count(sizes));
  std::iota(input.begin(), input.end(), 0);
  std::vector<int32_t> output(input.size());
  bool has_same_sizes = false;
  const auto allocate = [&](size_t, const Sizes& given) {
    has_same_sizes = given == sizes;
    return reinterpret_cast<char*>(output.data());
  };
  native::CallScope scope;
  runner.run(std::array{Buffer{sizes, reinterpret_cast<char*>(input.data())}}, allocate, scope);
  return has_same_sizes && std::ranges::equal(input, output, [](int32_t in, int32_t out) { return out == in + 1; });
}

inline Batching any_batching() {
  const int64_t axis = pick(2);
  Batching batching{.input_axes = {axis}, .output_axes = {axis}, .chunk_rows = pick(4), .threads = 1 + pick(4)};
  if (pick(2) == 0) batching.batch_sizes = {1 + pick(3), 4 + pick(5)};
  return batching;
}

}  // namespace tfgraft::runtime
