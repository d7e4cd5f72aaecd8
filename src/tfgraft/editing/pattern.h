#pragma once

#include <map>
#include <optional>

#include "tfgraft/ir/graph.h"

namespace tfgraft {

class Scanner;

/// A tree of ops to look for, such as "Relu|Relu6(sum=BiasAdd(MatMul(x, _), bias))".
///
/// A word that starts in lower case captures a value, and must find the same one wherever it is repeated. `_` takes any
/// value. An op without parentheses may have any inputs.
class Pattern {
 public:
  using Captures = std::map<std::string, Value>;

  /// Throws BadInput if the text is not a pattern.
  static Pattern parse(std::string_view text);
  /// Nothing unless the node is the root of such a tree.
  std::optional<Captures> match(const Node& root) const;

 private:
  Pattern(Scanner& scanner, int depth);
  bool matches(Value value, Captures& captures) const;

  std::string capture_;
  /// Empty for any.
  std::vector<Symbol> ops_;
  bool lists_inputs_ = false;
  std::vector<Pattern> inputs_;
};

}  // namespace tfgraft
