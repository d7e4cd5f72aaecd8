// The ops that no plan can hold, because their sizes are data, or their types are not a device's. Each has the inputs,
// the attrs, the outputs and the refusals of TensorFlow's op of its name, and runs on the CPU when its turn comes.
#pragma once

#include <functional>

#include "engine/call_scope.h"
#include "engine/host/host_tensor.h"
#include "engine/system/pool.h"
#include "program/attributes.h"

namespace tfgraft::native {

/// What is known of a node when its program is loaded.
struct HostNode {
  std::string_view op;
  const Attributes& attributes;
  /// One for each input: its value if it is a constant, which outlives the kernel, and else null.
  std::span<const HostTensor* const> constants;
  int output_count;

  int input_count() const { return static_cast<int>(constants.size()); }
  /// For an input that the op takes only as a constant.
  const HostTensor& constant(int input) const {
    require(input < input_count() && constants[input],
            "an input that the native engine needs as a constant is not one");
    return *constants[input];
  }
};

/// One run of a node.
struct HostCall {
  /// As many as the node has. An input that `is_unshared` is read by nothing later, and may become an output.
  HostTensors inputs;
  CallScope& scope;
  Workers threads;

  const HostTensor& input(int position) const {
    require_well_formed(position < std::ssize(inputs));
    return inputs[position];
  }
};

/// Gives the outputs, which may share the elements of inputs and constants. Any number of threads may call a kernel at
/// once. It throws std::invalid_argument where TensorFlow would refuse, and trusts no input's type, rank or values.
using HostKernel = std::function<HostTensors(HostCall& call)>;

struct HostOp {
  /// Separated by spaces.
  std::string_view names;
  /// Throws std::invalid_argument for attrs, types or constants that the op does not take. The compiler asks too, and
  /// then leaves the node in TensorFlow, with the message as its reason.
  HostKernel (*prepare)(const HostNode& node);
  /// Whether the sizes of this output change with the values of the inputs, and not only with their sizes. Only speed
  /// depends on it: steps that read such an output are planned apart from the layers.
  bool (*sizes_are_data)(const HostNode& node, int output) = [](const HostNode&, int) { return false; };
};

/// For `HostOp::sizes_are_data`.
inline bool for_every_output(const HostNode& /*node*/, int /*output*/) { return true; }

/// For `HostOp::prepare`, if the op has nothing to prepare.
template <HostTensors (*Run)(HostCall&)>
HostKernel as_it_is(const HostNode& /*node*/) {
  return Run;
}

struct PreparedHostOp {
  HostKernel kernel;
  /// By output.
  std::vector<bool> sizes_are_data;
};

bool is_host_op(std::string_view op);
/// Several entries may have one name, for different types, and the first that takes the node serves. If none does,
/// throws the std::invalid_argument of the first.
PreparedHostOp prepare_host_op(const HostNode& node);

// The entries of each folder.
std::vector<HostOp> data_ops();
std::vector<HostOp> reader_ops();
std::vector<HostOp> number_ops();
std::vector<HostOp> flow_ops();

}  // namespace tfgraft::native
