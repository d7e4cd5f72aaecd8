// Layers of well-known networks, each as a program of its own.
#pragma once

#include <algorithm>
#include <random>

#include "engine/cpu/device.h"
#include "engine/run/loaded_program.h"
#include "engine/system/memory.h"

namespace tfgraft::native::layers {

/// A step, whose first input is the program's and whose others are constants.
struct Layer {
  std::string name;
  Step step;
  Sizes input;
  std::vector<Sizes> constants;
  double multiply_adds;
};

inline const Activation kRelu({{Operation::Relu, Type::Float32}});
inline const Activation kSwish({{Operation::Sigmoid, Type::Float32}, {Operation::Mul, Type::Float32, {0, 1}}});

/// With no `channels_out`, it is depthwise.
inline Layer convolution(std::string name, int64_t side, int64_t window, int64_t stride, int64_t channels_in,
                         int64_t channels_out, const Activation& activation = kRelu) {
  const bool is_depthwise = channels_out == 0;
  const Sizes filter{window, window, channels_in, is_depthwise ? 1 : channels_out};
  const int64_t outputs = divide_up(side, stride);
  return {std::move(name),
          {step::Convolution{.layer = {.bias = 0, .activation = activation},
                             .sliding = {.strides = {1, stride, stride, 1}, .padding = Padding::Same},
                             .is_depthwise = is_depthwise}},
          {1, side, side, channels_in},
          {filter, {is_depthwise ? channels_in : channels_out}},
          static_cast<double>(outputs * outputs * count_of(filter))};
}

inline Layer row_convolution(std::string name, int64_t side, int64_t window, int64_t channels) {
  Layer layer = convolution(std::move(name), side, window, 1, channels, channels);
  layer.constants.front().front() = 1;
  layer.multiply_adds /= static_cast<double>(window);
  return layer;
}

inline Layer dense(std::string name, int64_t rows, int64_t depth, int64_t columns) {
  return {std::move(name),
          {step::Dense{.layer = {.bias = 0}}},
          {rows, depth},
          {{depth, columns}, {columns}},
          static_cast<double>(rows * depth * columns)};
}

inline Layer lstm(std::string name, int64_t steps, int64_t rows, int64_t units) {
  return {std::move(name),
          {.kind = step::Recurrence{.cell = RecurrentCell::Lstm}, .output_count = 3},
          {steps, rows, units},
          {{4 * units, units}, {4 * units, units}, {4 * units}, {rows, units}, {rows, units}},
          static_cast<double>(steps * rows * 8 * units * units)};
}

inline std::vector<Layer> real_layers() {
  return {convolution("resnet/stem", 224, 7, 2, 3, 64),
          convolution("resnet/expand56", 56, 1, 1, 64, 256),
          convolution("resnet/3x3at56", 56, 3, 1, 64, 64),
          convolution("resnet/3x3at28", 28, 3, 1, 128, 128),
          convolution("resnet/3x3at14", 14, 3, 1, 256, 256),
          convolution("resnet/expand14", 14, 1, 1, 256, 1024),
          convolution("resnet/reduce7", 7, 1, 1, 2048, 512),
          convolution("mobilenet/expand56", 56, 1, 1, 24, 144),
          convolution("mobilenet/project56", 56, 1, 1, 144, 24),
          convolution("mobilenet/expand14", 14, 1, 1, 64, 384),
          convolution("mobilenet/depthwise56", 56, 3, 1, 144, 0),
          convolution("mobilenet/depthwise14", 14, 3, 1, 576, 0),
          convolution("mobilenet/depthwise_strided", 112, 3, 2, 96, 0),
          convolution("efficientnet/expand28", 28, 1, 1, 40, 240, kSwish),
          convolution("efficientnet/expand14", 14, 1, 1, 112, 672, kSwish),
          convolution("efficientnet/depthwise14", 14, 5, 1, 672, 0, kSwish),
          convolution("convnext/depthwise28", 28, 7, 1, 192, 0, {}),
          convolution("unet/3x3at128", 128, 3, 1, 48, 24),
          convolution("inception/5x5at35", 35, 5, 1, 48, 64),
          row_convolution("inception/1x7at17", 17, 7, 192),
          dense("bert/query", 128, 384, 384),
          dense("bert/down", 128, 1536, 384),
          dense("classifier", 1, 2048, 1000),
          lstm("lstm/one_row", 128, 1, 128),
          lstm("lstm/16_rows", 128, 16, 128)};
}

inline Program program_of(const Layer& layer) {
  Program program{.inputs = {{Type::Float32, layer.input}}};
  ValueIds inputs{0};
  for (const Sizes& sizes : layer.constants) {
    program.steps.push_back({step::Constant{.sizes = sizes, .weight = std::ssize(program.steps)}});
    inputs.push_back(static_cast<ValueId>(program.steps.size()));
  }
  program.steps.emplace_back(layer.step).set_inputs(inputs);
  program.outputs = {{Type::Float32, std::nullopt, static_cast<ValueId>(program.steps.size())}};
  return program;
}

/// Small numbers, which repeat after a while.
inline Memory draw(const Sizes& sizes) {
  Memory memory(count_of(sizes) * width_of(Type::Float32));
  std::minstd_rand random(sizes.size());
  const std::span numbers(reinterpret_cast<float*>(memory.data()), count_of(sizes));
  constexpr size_t kPeriod = 1009;
  for (size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = i < kPeriod ? std::uniform_real_distribution<float>(-0.1F, 0.1F)(random) : numbers[i - kPeriod];
  return memory;
}

/// A layer with its weights, its input and its plan.
class PlannedLayer {
 public:
  PlannedLayer(const Layer& layer, const Machine& machine, int threads) : input_(draw(layer.input)) {
    std::vector<std::string_view> weights;
    for (const Sizes& sizes : layer.constants)
      weights.emplace_back(constants_.emplace_back(draw(sizes)).data(), count_of(sizes) * sizeof(float));
    loaded_.emplace(std::make_shared<const Program>(program_of(layer)), weights, cpu_device(machine));
    planned_ = loaded_->plan({{layer.input}}, threads);
    output_ = Memory(planned_->plan().outputs.front().count() * width_of(Type::Float32));
  }

  void run() const { planned_->run(std::array{input_.data(), output_.data()}); }
  std::span<const float> output() const {
    return std::span(reinterpret_cast<const float*>(output_.data()), planned_->plan().outputs.front().count());
  }

 private:
  Memory input_;
  Memory output_;
  std::vector<Memory> constants_;
  std::optional<LoadedProgram> loaded_;
  std::unique_ptr<PlannedProgram> planned_;
};

}  // namespace tfgraft::native::layers
