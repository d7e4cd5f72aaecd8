#include "tfgraft/editing/pattern.h"

#include <algorithm>

#include "tfgraft/ir/literal.h"
#include "tfgraft/support/error.h"

namespace tfgraft {

Pattern Pattern::parse(std::string_view text) {
  try {
    Scanner scanner(text);
    Pattern pattern(scanner, 0);
    if (!scanner.at_end()) scanner.fail("expected its end");
    if (pattern.ops_.empty()) scanner.fail("expected an op, which starts with a capital");
    return pattern;
  } catch (const BadInput& error) {
    throw BadInput("the pattern '{}': {}", text, error.what());
  }
}

Pattern::Pattern(Scanner& scanner, int depth) {
  constexpr int kDeepestPattern = 100;
  if (depth > kDeepestPattern) scanner.fail(fmt::format("it nests more than {} deep", kDeepestPattern));
  const bool captures = std::islower(static_cast<unsigned char>(scanner.peek()));
  if (captures) capture_ = scanner.word();
  if (captures && !scanner.accept("=")) return;
  if (scanner.peek_word() == "_") {
    scanner.word();
    return;
  }
  do {
    ops_.emplace_back(scanner.word());
  } while (scanner.accept("|"));
  lists_inputs_ = scanner.accept("(");
  if (lists_inputs_) scanner.items(")", [&] { inputs_.push_back(Pattern(scanner, depth + 1)); });
}

std::optional<Pattern::Captures> Pattern::match(const Node& root) const {
  Captures captures;
  const bool lacks_value = !capture_.empty() && root.num_outputs() == 0;
  if (lacks_value || !matches(root.output(), captures)) return std::nullopt;
  return captures;
}

bool Pattern::matches(Value value, Captures& captures) const {
  const Node& node = *value.node;
  if (!ops_.empty() && std::ranges::count(ops_, node.op()) == 0) return false;
  if (!capture_.empty() && captures.try_emplace(capture_, value).first->second != value) return false;
  const auto matches_input = [&](const Pattern& inner, Value input) { return inner.matches(input, captures); };
  return !lists_inputs_ || std::ranges::equal(inputs_, node.inputs(), matches_input);
}

}  // namespace tfgraft
