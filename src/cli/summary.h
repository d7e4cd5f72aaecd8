#pragma once

#include <string>

#include "tfgraft/workflows/workflows.h"

namespace tfgraft::cli {

/// What a command prints: the gist of its report.
std::string summarize(const Report& report);

}  // namespace tfgraft::cli
