#pragma once

#include <memory>

#include "program/device_kind.h"
#include "tfgraft/backends/native/draft.h"

namespace tfgraft::lowering {

/// For a fused draft whose steps are in order.
std::unique_ptr<ClusterNarrower> make_narrower(Draft draft, native::DeviceKind device);

}  // namespace tfgraft::lowering
