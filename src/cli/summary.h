#pragma once

#include <string>

#include "tfgraft/workflows/workflows.h"

namespace tfgraft::cli {

/// A brief summary leaves out why nodes were not offloaded, narrowed or split.
enum class Detail : uint8_t { Brief, Full };

/// What a command prints: the gist of its report.
std::string summarize(const Report& report, Detail detail = Detail::Brief);

}  // namespace tfgraft::cli
