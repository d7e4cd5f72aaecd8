// What `compile` says, and with --for standalone demands, of a result's running without TensorFlow.
#pragma once

#include "tfgraft/workflows/workflows.h"

namespace tfgraft {

class Checker;
class Output;
struct Callable;

/// Throws BadInput if the flags rule out a model that runs alone.
void require_standalone_flags(const CompileOptions& options, const Output& output);

/// Checks the written model through its index, and gives the "standalone" of a report. `offload` is the report's own,
/// and `checker` may be null. With --for standalone, throws Failure unless all of the model runs alone.
Report settle_standalone(const CompileOptions& options, const Output& output, const Callable& written, Checker* checker,
                         const Report& offload);

}  // namespace tfgraft
