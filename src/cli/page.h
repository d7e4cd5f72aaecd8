#pragma once

#include <string>

#include "tfgraft/workflows/workflows.h"

namespace tfgraft::cli {

/// Every node with its shapes and edges. Inputs come before their readers, and callers before their bodies.
Report describe_graph(const Model& model);

/// One HTML file that needs no other.
std::string make_page(Report graph, const Report& report);

}  // namespace tfgraft::cli
