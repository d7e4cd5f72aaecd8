// The files of ops whose sizes are data, and the check of a node's types that they share.
#pragma once

#include "engine/host/host_op.h"

namespace tfgraft::native {

std::vector<HostOp> ordering_ops();
std::vector<HostOp> set_ops();
std::vector<HostOp> segment_ops();
std::vector<HostOp> bincount_ops();
std::vector<HostOp> gathering_ops();
std::vector<HostOp> scattering_ops();
std::vector<HostOp> band_ops();
std::vector<HostOp> sequence_ops();
std::vector<HostOp> division_ops();
std::vector<HostOp> sparse_tensor_ops();
std::vector<HostOp> ragged_tensor_ops();
std::vector<HostOp> suppression_ops();
std::vector<HostOp> cropping_ops();
std::vector<HostOp> ctc_ops();

/// The element types that an op has kernels for.
enum class Elements : uint8_t {
  /// The op only moves them.
  Any,
  Float32,
  /// float32 and float64.
  Floats,
  /// int32 and int64.
  Indices,
  /// Floats and Indices.
  Numbers,
  /// All that `widened` turns into Numbers.
  Ordered,
  /// Ordered, and strings.
  Comparable,
};

/// Throws std::invalid_argument unless the type in this attr is among `elements`, the node's indices are int32 or
/// int64, and a bad index is an error.
void require_types(const HostNode& node, Elements elements, std::string_view attr = "T");

/// For `HostOp::prepare`, if the op has only its types to check.
template <Elements Taken, HostTensors (*Run)(HostCall&)>
HostKernel taking(const HostNode& node) {
  require_types(node, Taken);
  return Run;
}

/// For `HostOp::sizes_are_data`, if the value of this input gives the sizes.
template <int Input>
bool unless_constant(const HostNode& node, int /*output*/) {
  return Input >= node.input_count() || !node.constants[Input];
}

/// For `HostOp::sizes_are_data`.
template <int... Outputs>
bool for_outputs(const HostNode& /*node*/, int output) {
  return ((output == Outputs) || ...);
}

}  // namespace tfgraft::native
