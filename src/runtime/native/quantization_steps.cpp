// Between floats and the bytes that integer layers hand on.
#include "program/step_kinds.h"
#include "runtime/native/steps.h"

namespace tfgraft::native {
namespace {

/// `convert` takes a frame and a range of elements.
void add_conversion(Planner& planner, const Tensor& from, const Tensor& to, const auto& convert) {
  planner.add({.result = to, .pieces = to.count(), .sources = {{from.buffer, reads_own(1)}}, .run = convert});
}

Tensors plan_quantize(Planner& planner) {
  const Tensor floats = planner.floats(0);
  const Tensor bytes = planner.allocate(Type::UInt8, floats.sizes);
  const Step* step = &planner.step();
  const Quantization quantization = step->quantization("quantization");
  add_conversion(planner, floats, bytes, [=, kernels = &planner.kernels()](const Frame& frame, Range some) {
    if (!kernels->quantize(frame.data<float>(floats) + some.begin, frame.data<uint8_t>(bytes) + some.begin,
                           some.end - some.begin, quantization))
      throw std::invalid_argument(step->text("node") + ": its input has a NaN, which int8 cannot hold");
  });
  return {bytes};
}

Tensors plan_dequantize(Planner& planner) {
  const Tensor bytes = planner.input(0);
  require(bytes.type == Type::UInt8, "the input is not bytes");
  const Tensor floats = planner.allocate(Type::Float32, bytes.sizes);
  const Quantization quantization = planner.step().quantization("quantization");
  add_conversion(planner, bytes, floats, [=, kernels = &planner.kernels()](const Frame& frame, Range some) {
    kernels->dequantize(frame.data<uint8_t>(bytes) + some.begin, frame.data<float>(floats) + some.begin,
                        some.end - some.begin, quantization);
  });
  return {floats};
}

constexpr StepPlanner kQuantizationSteps[] = {{kQuantize.name, plan_quantize}, {kDequantize.name, plan_dequantize}};

}  // namespace

StepFamily quantization_steps() { return kQuantizationSteps; }

}  // namespace tfgraft::native
