// The engine's own kernels, on the cores of this process.
#pragma once

#include "engine/device.h"
#include "engine/system/machine.h"

namespace tfgraft::native {

/// Opens devices that fit their plans to this machine.
OpenDevice cpu_device(const Machine& machine);

}  // namespace tfgraft::native
