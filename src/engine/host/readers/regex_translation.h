// TensorFlow's regular expressions are RE2's. The engine runs them with PCRE2, which can be linked into a plugin.
#pragma once

#include <string>
#include <string_view>

namespace tfgraft::native {

/// A pattern for PCRE2, on bytes, that finds the same matches and groups as RE2 does in any text, valid UTF-8 or not.
/// It has a callout wherever a match can do unbounded work. Throws std::invalid_argument for a pattern that is
/// malformed, or on which the two might differ.
///
///   ^é+\s$   becomes   (?C)(?:\A(?:[\xc3][\xa9])+(?C)[\x09-\x0a\x0c-\x0d\x20]\z)
std::string translate_regex(std::string_view pattern);

}  // namespace tfgraft::native
