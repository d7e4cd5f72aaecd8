// The native engine as a backend of the runtime.
#pragma once

#include "program/device_kind.h"
#include "program/program.h"
#include "runtime/row_splitter.h"
#include "runtime/runner.h"

namespace tfgraft::native {

/// The weights must outlive the runner. Throws std::invalid_argument if the program is malformed.
std::unique_ptr<runtime::Runner> make_runner(std::string_view program, std::span<const std::string_view> weights,
                                             const runtime::Batching& batching, DeviceKind device = DeviceKind::Cpu);
std::unique_ptr<runtime::Runner> make_runner(Program program, std::span<const std::string_view> weights,
                                             const runtime::Batching& batching, DeviceKind device = DeviceKind::Cpu);

}  // namespace tfgraft::native
