#pragma once

// Owning handles and exceptions over OpenVINO's C API.

#include <openvino/c/openvino.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace tfgraft::runtime {

inline void check(ov_status_e status) {
  if (status == OK) return;
  const std::unique_ptr<const char, decltype(&ov_free)> message(ov_get_last_err_msg(), ov_free);
  throw std::runtime_error(std::string("OpenVINO: ") + (message ? message.get() : ov_get_error_info(status)));
}

template <auto Free>
struct Freeing {
  void operator()(auto* handle) const { Free(handle); }
};

using CoreHandle = std::unique_ptr<ov_core_t, Freeing<ov_core_free>>;
using ModelHandle = std::unique_ptr<ov_model_t, Freeing<ov_model_free>>;
using CompiledHandle = std::unique_ptr<ov_compiled_model_t, Freeing<ov_compiled_model_free>>;
using RequestHandle = std::unique_ptr<ov_infer_request_t, Freeing<ov_infer_request_free>>;
using TensorHandle = std::unique_ptr<ov_tensor_t, Freeing<ov_tensor_free>>;
using PortHandle = std::unique_ptr<ov_output_const_port_t, Freeing<ov_output_const_port_free>>;

/// Calls a function whose last parameter receives a new handle.
template <class Handle, class Function, class... Arguments>
Handle make(Function function, Arguments... arguments) {
  typename Handle::pointer raw = nullptr;
  check(function(arguments..., &raw));
  return Handle(raw);
}

}  // namespace tfgraft::runtime
