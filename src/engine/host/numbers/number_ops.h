// The host ops for the number types that the planned steps lack: float64, and integers of 8 and 16 bits.
#pragma once

#include "engine/host/host_op.h"
#include "kernels/double_product.h"

namespace tfgraft::native {

/// Calls `visit(Element())`. Throws std::invalid_argument for a type that is not float64 or a small integer.
decltype(auto) with_unplanned_type(Type type, const auto& visit) {
  return with_element_type<double, uint8_t, int8_t, int16_t, uint16_t>(type, visit);
}

inline void require_float64(const HostNode& node) {
  require(node.attributes.type("T") == Type::Float64, "the native engine does not have the op for this type");
}

/// For `HostOp::prepare`, if the op is for float64 alone and has nothing to prepare.
template <HostTensors (*Run)(HostCall&)>
HostKernel for_float64(const HostNode& node) {
  require_float64(node);
  return Run;
}

inline void require_channels_last(const HostNode& node) {
  require(!node.attributes.has("data_format") || node.attributes.text("data_format").ends_with('C'),
          "its channels come first");
}

/// As TensorFlow's Maximum and Minimum, which give a NaN if either number is one.
constexpr auto kLargerOrNan = []<class Number>(Number a, Number b) { return a > b || std::isunordered(a, 0) ? a : b; };
constexpr auto kSmallerOrNan = []<class Number>(Number a, Number b) { return a < b || std::isunordered(a, 0) ? a : b; };

/// Converts elements as Cast does.
using Conversion = void (*)(const char* in, char* out, int64_t count);
/// Throws std::invalid_argument unless both types are real numbers or bool.
Conversion conversion_between(Type from, Type to);

/// On the caller's thread, with the best instruction set.
void multiply_matrices(const DoubleProduct& product);

// The entries of each file.
std::vector<HostOp> cast_ops();
std::vector<HostOp> unplanned_elementwise_ops();
std::vector<HostOp> unplanned_reduction_ops();
std::vector<HostOp> float64_product_ops();
std::vector<HostOp> library_function_ops();
std::vector<HostOp> window_ops();
std::vector<HostOp> resizing_ops();

}  // namespace tfgraft::native
