// Division of integers by a divisor that is data, and so may be 0. And the shape that two shapes broadcast to.

#include <algorithm>

#include "engine/host/data/families.h"
#include "engine/host/data/tensors.h"

namespace tfgraft::native {
namespace {

struct IntegerDivision {
  /// Else it rounds towards zero.
  bool rounds_down;
  bool gives_remainder;

  int64_t operator()(int64_t dividend, int64_t divisor) const {
    require(divisor != 0, "Integer division by zero");
    // The lowest integer divided by -1 would trap, and in TensorFlow it wraps.
    if (divisor == -1) return gives_remainder ? 0 : -dividend;
    const int64_t remainder = dividend % divisor;
    const bool rounded_up = rounds_down && remainder != 0 && (remainder < 0) != (divisor < 0);
    if (gives_remainder) return rounded_up ? remainder + divisor : remainder;
    return (dividend / divisor) - (rounded_up ? 1 : 0);
  }
};

Sizes broadcast_integers(const HostTensor& tensor, const Sizes& sizes) {
  if (tensor.sizes == sizes) return tensor.ints();
  const Sizes own = tensor.ints();
  Sizes all(count_of(sizes));
  if (!all.empty()) Layout::dense(tensor.sizes).broadcast(sizes).offsets(0, std::ssize(all), all.data());
  for (int64_t& offset : all) offset = own[offset];
  return all;
}

HostKernel prepare_division(const HostNode& node) {
  require_types(node, Elements::Indices);
  const IntegerDivision divide{node.op.starts_with("Floor"), node.op.ends_with("Mod")};
  return [divide](HostCall& call) -> HostTensors {
    const Sizes sizes = broadcast_sizes(call.input(0).sizes, call.input(1).sizes);
    Sizes results = broadcast_integers(call.input(0), sizes);
    std::ranges::transform(results, broadcast_integers(call.input(1), sizes), results.begin(), divide);
    return {index_tensor(call.input(0).type, sizes, results)};
  };
}

HostTensors broadcast_shapes(HostCall& call) {
  const Sizes first = vector_of_integers(call.input(0), "a shape");
  const Sizes second = vector_of_integers(call.input(1), "a shape");
  return {index_vector(call.input(0).type, broadcast_sizes(first, second))};
}

}  // namespace

std::vector<HostOp> division_ops() {
  return {
      {"Div Mod FloorDiv FloorMod TruncateDiv TruncateMod", prepare_division},
      {"BroadcastArgs", taking<Elements::Indices, broadcast_shapes>},
  };
}

}  // namespace tfgraft::native
