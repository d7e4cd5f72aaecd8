#pragma once

#include <string>

#include "tfgraft/workflows/workflows.h"

namespace tfgraft::cli {

using Cells = std::vector<std::string>;

/// The few lines that a command prints.
std::string summarize(const Report& report);
/// The same with all the reasons, as the rows of tables.
std::vector<Cells> summarize_in_rows(const Report& report);

}  // namespace tfgraft::cli
