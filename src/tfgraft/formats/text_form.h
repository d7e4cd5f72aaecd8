#pragma once

// A compact text form of a model, for tests and dumps:
//
//   function double(a: f32) { return AddV2(a, a) }
//   graph(x: f32[?,8]) {
//     check = Assert(All(Greater(x, 0.0), [0, 1]), x)
//     y = PartitionedCall(x, ^check) {f=@double, Tout=[f32]}
//     return Transpose(y:0, [1, 0]), ^check
//   }
//
// An operand is a name, a nested op, or a literal (see literal.h). 3 and [1, 0] are int32, and 0.5 is float32.
// Attrs that are at their default or that follow from the inputs are left out.

#include <string>
#include <string_view>

#include "tfgraft/ir/model.h"

namespace tfgraft {

Model parse_text_form(std::string_view text);

enum class Naming : uint8_t {
  Keep,
  /// Numbers the nodes in an order that depends only on the graph's structure, so that equal graphs print equally.
  Canonical,
};

std::string to_text_form(const Model& model, Naming naming = Naming::Keep);

}  // namespace tfgraft
