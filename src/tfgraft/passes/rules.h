#pragma once

#include "tfgraft/rewrite/pass.h"

namespace tfgraft {

Rules control_edge_rules();
/// Keeps the edges that data edges make needless, for a graph whose data edges may yet change.
Rules pure_control_edge_rules();
Rules identity_rules();
Rules constant_folding_rules();
Rules weight_widening_rules();
Rules shape_folding_rules();
Rules algebra_rules();
Rules dropout_rules();
Rules check_removal_rules();
Rules reshape_rules();
Rules transpose_rules();
Rules scale_folding_rules();
Rules convolution_rules();
Rules stride_rules();
Rules channels_last_rules();
Rules matmul_rules();
Rules gelu_rules();
Rules lookup_rules();
Rules bag_rules();
Rules respelling_rules();

/// Sizes for a Reshape to these dimensions, with -1 for a free one. Nothing if there are several.
std::optional<Ints> reshape_target(const std::optional<Dims>& dims);

/// For a Reshape, Squeeze or ExpandDims. What is inferred of a node's result holds only if the node succeeds, so a rule
/// that drops or changes one that may fail would hide an error.
bool reshape_cannot_fail(const Node& node, const Facts& facts);

/// The input of a commutative op that passes the test, and then the other one.
template <class Test>
std::optional<std::pair<Value, Value>> split_operands(const Node& node, Test&& test) {
  for (const int slot : {1, 0}) {
    if (test(node.input(slot))) return std::pair(node.input(slot), node.input(1 - slot));
  }
  return std::nullopt;
}

}  // namespace tfgraft
