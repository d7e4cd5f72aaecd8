// Ops that refuse a request, or else change nothing.
#include <cmath>
#include <sstream>

#include "engine/host/flow/flow_ops.h"

namespace tfgraft::native {
namespace {

/// "[1 2 3...]"
std::string summary_of(const HostTensor& tensor, int64_t most) {
  // The bytes may be a client's, and any number of them.
  constexpr size_t kLongestText = 1024;
  const int64_t count = most < 0 ? tensor.count() : std::min(tensor.count(), most);
  std::ostringstream text;
  for (int64_t i = 0; i < count && std::cmp_less(+text.tellp(), kLongestText); ++i) {
    if (i > 0) text << ' ';
    if (tensor.type == Type::String) {
      text << tensor.elements<Text>()[i].view().substr(0, kLongestText);
    } else if (is_index(tensor.type) || tensor.type == Type::Bool || tensor.type == Type::Float32) {
      with_element_type<int32_t, int64_t, bool, float>(
          tensor.type, [&]<class Number>(Number) { text << tensor.elements<Number>()[i]; });
    } else {
      text << '?';
    }
  }
  return '[' + text.str() + (count < tensor.count() ? "...]" : "]");
}

HostKernel prepare_assert(const HostNode& node) {
  return [most = node.attributes.integer("summarize")](HostCall& call) -> HostTensors {
    require(call.input(0).rank() == 0, "the condition is not a scalar");
    if (call.input(0).scalar<bool>()) return {};
    std::string message = "assertion failed:";
    for (size_t i = 1; i < call.inputs.size(); ++i) message += ' ' + summary_of(call.inputs[i], most);
    throw std::invalid_argument(message);
  };
}

HostKernel prepare_check_numerics(const HostNode& node) {
  const Type type = node.attributes.type("T");
  require(type == Type::Float32 || type == Type::Float64, "the native engine does not have the op for this type");
  return [message = node.attributes.text("message")](HostCall& call) -> HostTensors {
    const HostTensor& x = call.input(0);
    const bool is_finite = with_element_type<float, double>(x.type, [&]<class Real>(Real) {
      return std::ranges::all_of(x.elements<Real>(), [](Real number) { return std::isfinite(number); });
    });
    if (!is_finite) throw std::invalid_argument(message + " : Tensor had Inf or NaN values");
    return {x};
  };
}

}  // namespace

std::vector<HostOp> checking_host_ops() {
  return {{"Assert", prepare_assert}, {"CheckNumerics", prepare_check_numerics}};
}

}  // namespace tfgraft::native
