// Division of integers by a divisor that is data, and so may be 0. And the shape that two shapes broadcast to.

#include "engine/host/broadcasting.h"
#include "engine/host/data/families.h"
#include "engine/host/tensors.h"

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

HostKernel prepare_division(const HostNode& node) {
  require_types(node, Elements::Indices);
  const IntegerDivision divide{node.op.starts_with("Floor"), node.op.ends_with("Mod")};
  return [divide](HostCall& call) {
    return with_element_type<int32_t, int64_t>(call.input(0).type, [&]<class Integer>(Integer) -> HostTensors {
      return {map_pairs<Integer>(call.input(0), call.input(1), call.threads,
                                 [divide](Integer a, Integer b) { return static_cast<Integer>(divide(a, b)); })};
    });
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
