#pragma once

#include <algorithm>

#include "tfgraft/ops/op.h"

namespace tfgraft {

/// For an Equal or a NotEqual. Python's `==` makes one that answers with a scalar if the shapes do not broadcast, so it
/// compares only elements where they provably do.
inline bool compares_only_elements(const Node& node, const Fact& a, const Fact& b) {
  if (node.flag("incompatible_shape_error") || a.rank() == 0 || b.rank() == 0) return true;
  if (!a.dims || !b.dims) return false;
  const auto broadcasts = [](const Dim& x, const Dim& y) { return x == y || x == 1 || y == 1; };
  const auto [in_a, in_b] =
      std::mismatch(a.dims->rbegin(), a.dims->rend(), b.dims->rbegin(), b.dims->rend(), broadcasts);
  return in_a == a.dims->rend() || in_b == b.dims->rend();
}

}  // namespace tfgraft
