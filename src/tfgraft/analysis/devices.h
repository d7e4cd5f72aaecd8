#pragma once

#include "tfgraft/ir/symbol.h"

namespace tfgraft {

/// Whether a node's device asks only for the CPU, of whichever machine runs it.
inline bool is_local_cpu(Symbol device) { return device.is_any({"/device:CPU:0", "/cpu:0", "/CPU:0"}); }

}  // namespace tfgraft
