#include "engine/host/flow/observation.h"

#include "engine/host/flow/flow_ops.h"

namespace tfgraft::native {
namespace {

thread_local const Observer::Take* current_observer = nullptr;

HostKernel prepare_observation(const HostNode& node) {
  return [number = node.attributes.integer(kObservedAttr)](HostCall& call) -> HostTensors {
    if (current_observer) (*current_observer)(number, call.input(0));
    return {};
  };
}

}  // namespace

Observer::Observer(Take take) : take_(std::move(take)) { current_observer = &take_; }
Observer::~Observer() { current_observer = nullptr; }

std::vector<HostOp> observing_host_ops() { return {{kObserveOp, prepare_observation}}; }

}  // namespace tfgraft::native
