#pragma once

#include <fnmatch.h>
#include <strings.h>

#include <algorithm>

#include "tfgraft/ir/graph.h"

namespace tfgraft {

/// Whether one of the patterns is the node's op type, in any letter case, or matches its name with * and ?.
inline bool matches_any(const std::vector<std::string>& patterns, const Node& node) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return strcasecmp(pattern.c_str(), node.op().str().c_str()) == 0 ||
           fnmatch(pattern.c_str(), node.name().c_str(), 0) == 0;
  });
}

}  // namespace tfgraft
