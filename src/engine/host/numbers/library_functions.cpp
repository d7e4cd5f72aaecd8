// Functions of float32 from the C library. TensorFlow calls the same ones for a scalar, and for the last elements of a
// tensor, so the compiler takes these in place of the kernels' approximations where a last bit could decide something.
#include <cmath>

#include "engine/host/broadcasting.h"
#include "engine/host/numbers/number_ops.h"

namespace tfgraft::native {
namespace {

HostTensors library_exp(HostCall& call) {
  return {map_elements<float>(call.input(0), call.threads, [](float x) { return std::exp(x); })};
}

HostTensors library_log(HostCall& call) {
  return {map_elements<float>(call.input(0), call.threads, [](float x) { return std::log(x); })};
}

HostTensors library_pow(HostCall& call) {
  return {
      map_pairs<float>(call.input(0), call.input(1), call.threads, [](float x, float y) { return std::pow(x, y); })};
}

template <HostTensors (*Run)(HostCall&)>
HostKernel for_float32(const HostNode& node) {
  require(node.attributes.type("T") == Type::Float32, "the native engine does not have the op for this type");
  return Run;
}

}  // namespace

std::vector<HostOp> library_function_ops() {
  return {{"Exp", for_float32<library_exp>}, {"Log", for_float32<library_log>}, {"Pow", for_float32<library_pow>}};
}

}  // namespace tfgraft::native
