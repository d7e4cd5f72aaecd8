#include "engine/host/readers/regex_translation.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <vector>

#include "engine/host/readers/utf8.h"
#include "program/sizes.h"

namespace tfgraft::native {
namespace {

constexpr const char* kMalformedPattern =
    "its regular expression is malformed, or has syntax that the native engine lacks";
constexpr int32_t kFirstBeyondAscii = 0x80;

struct CodeRange {
  int32_t first;
  int32_t last;
  auto operator<=>(const CodeRange&) const = default;
};
using CodeSet = std::vector<CodeRange>;

/// The codes that are not in the set, as ranges that are in order and do not touch.
CodeSet complement_of(CodeSet set) {
  std::ranges::sort(set);
  CodeSet others;
  int32_t next = 0;
  for (const CodeRange range : set) {
    if (range.first > next) others.push_back({next, range.first - 1});
    next = std::max(next, range.last + 1);
  }
  if (next <= kLastCodePoint) others.push_back({next, kLastCodePoint});
  return others;
}

/// Adds the other case of each letter. Unicode gives K and S a third: the Kelvin sign and the long s.
CodeSet with_both_cases(CodeSet set) {
  const auto holds = [given = set](int32_t code) {
    return std::ranges::any_of(given, [=](CodeRange range) { return range.first <= code && code <= range.last; });
  };
  require(std::ranges::all_of(set, [](CodeRange range) { return range.last < kFirstBeyondAscii; }),
          "the native engine ignores the case of ASCII only");
  for (int32_t upper = 'A', lower = 'a'; upper <= 'Z'; ++upper, ++lower) {
    if (!holds(upper) && !holds(lower)) continue;
    set.insert(set.end(), {{upper, upper}, {lower, lower}});
    if (upper == 'K') set.push_back({0x212A, 0x212A});
    if (upper == 'S') set.push_back({0x17F, 0x17F});
  }
  return set;
}

/// `ends` has the first and the last byte of each range.
CodeSet ascii_set(std::string_view ends) {
  CodeSet set;
  for (size_t i = 0; i < ends.size(); i += 2) set.push_back({ends[i], ends[i + 1]});
  return set;
}

struct NamedClass {
  std::string_view name;
  std::string_view ends;
};
using std::string_view_literals::operator""sv;
constexpr NamedClass kPerlClasses[] = {{"d", "09"}, {"s", "\t\n\f\r  "}, {"w", "09AZ__az"}};
constexpr NamedClass kPosixClasses[] = {
    {"alnum:]", "09AZaz"},  {"alpha:]", "AZaz"},     {"ascii:]", "\0\x7f"sv}, {"blank:]", "\t\t  "},
    {"digit:]", "09"},      {"graph:]", "!~"},       {"lower:]", "az"},       {"cntrl:]", "\0\x1f\x7f\x7f"sv},
    {"print:]", " ~"},      {"punct:]", "!/:@[`{~"}, {"space:]", "\t\r  "},   {"upper:]", "AZ"},
    {"word:]", "09AZ__az"}, {"xdigit:]", "09AFaf"},
};

std::string byte_range(uint8_t first, uint8_t last) {
  const auto escaped = [](uint8_t byte) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    return std::string{'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
  };
  return first == last ? escaped(first) : escaped(first) + '-' + escaped(last);
}

/// Adds alternatives that match the UTF-8 of a range beyond ASCII. The range is cut until each byte of a piece ranges
/// on its own: U+00E0 to U+017F is [\xc3][\xa0-\xbf] or [\xc4-\xc5][\x80-\xbf].
void add_utf8_alternatives(CodeRange range, std::vector<std::string>& alternatives) {
  const auto cut_after = [&](int32_t code) {
    add_utf8_alternatives({range.first, code}, alternatives);
    add_utf8_alternatives({code + 1, range.last}, alternatives);
  };
  if (range == CodeRange{kFirstBeyondAscii, kLastCodePoint}) {
    // For this one range RE2 lets overlong forms through.
    alternatives.emplace_back(R"([\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3})");
    return;
  }
  for (const int32_t longest : {0x7FF, 0xFFFF}) {
    if (range.first <= longest && longest < range.last) return cut_after(longest);
  }
  for (const int32_t low_bits : {0x3F, 0xFFF, 0x3FFFF}) {
    if ((range.first | low_bits) == (range.last | low_bits)) break;
    if ((range.first & low_bits) != 0) return cut_after(range.first | low_bits);
    if ((range.last & low_bits) != low_bits) return cut_after((range.last & ~low_bits) - 1);
  }
  const std::string first = utf8_of(range.first);
  const std::string last = utf8_of(range.last);
  std::string& sequence = alternatives.emplace_back();
  for (size_t i = 0; i < first.size(); ++i) sequence += '[' + byte_range(first[i], last[i]) + ']';
}

/// One item, which a quantifier may follow, that matches one character of the set.
std::string pattern_for(const CodeSet& set) {
  std::string ascii;
  std::vector<std::string> alternatives;
  for (const CodeRange range : complement_of(complement_of(set))) {
    if (range.first < kFirstBeyondAscii) ascii += byte_range(range.first, std::min(range.last, kFirstBeyondAscii - 1));
    if (range.last >= kFirstBeyondAscii)
      add_utf8_alternatives({std::max(range.first, kFirstBeyondAscii), range.last}, alternatives);
  }
  std::string pattern = ascii.empty() ? "" : '[' + ascii + ']';
  require(!ascii.empty() || !alternatives.empty(), kMalformedPattern);
  if (alternatives.empty()) return pattern;
  for (const std::string& each : alternatives) pattern += (pattern.empty() ? "" : "|") + each;
  return "(?:" + pattern + ")";
}

/// A part of a pattern, translated.
struct RegexPart {
  std::string text;
  bool can_be_empty = true;
  bool has_quantifier = false;
};

/// Recursive descent over alternatives, sequences, repetitions and atoms.
class RegexTranslator {
 public:
  explicit RegexTranslator(std::string_view pattern) : rest_(pattern) {}

  std::string translate() {
    if (accept("(?is)") || accept("(?si)")) ignores_case_ = dot_takes_newline_ = true;
    ignores_case_ |= accept("(?i)");
    dot_takes_newline_ |= accept("(?s)");
    const RegexPart whole = alternatives(0);
    require(rest_.empty(), kMalformedPattern);
    return "(?C)(?:" + whole.text + ")";
  }

 private:
  static constexpr int kDeepestNesting = 32;

  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  RegexPart alternatives(int depth) {
    require(depth <= kDeepestNesting, "its regular expression is nested too deeply");
    RegexPart all = sequence(depth);
    while (accept("|")) {
      const RegexPart next = sequence(depth);
      all = {all.text + '|' + next.text, all.can_be_empty || next.can_be_empty,
             all.has_quantifier || next.has_quantifier};
    }
    return all;
  }

  RegexPart sequence(int depth) {
    RegexPart all;
    while (!rest_.empty() && !rest_.starts_with('|') && !rest_.starts_with(')')) {
      const bool is_group = rest_.starts_with('(');
      const RegexPart next = repeated(atom(depth));
      all.text += next.text + (is_group || next.has_quantifier ? "(?C)" : "");
      all.can_be_empty &= next.can_be_empty;
      all.has_quantifier |= next.has_quantifier;
    }
    return all;
  }

  /// Backtracking and RE2 part ways where a turn of a loop matches nothing, and nested loops take exponential time.
  RegexPart repeated(const RegexPart& part) {
    const std::string_view start = rest_;
    const bool is_optional = accept("?");
    int fewest = 0;
    if (!is_optional && !accept("*")) {
      if (!rest_.starts_with('+') && !rest_.starts_with('{')) return part;
      fewest = accept("+") ? 1 : counted_repetition();
    }
    accept("?");
    require(!part.can_be_empty && (is_optional || !part.has_quantifier),
            "its regular expression repeats a part that can be empty, or that repeats");
    return {part.text + std::string(start.substr(0, start.size() - rest_.size())), fewest == 0, true};
  }

  /// Passes {n}, {n,} or {n,m}, and returns n.
  int counted_repetition() {
    accept("{");
    const int fewest = repetition_count();
    if (accept(",") && !rest_.starts_with('}')) require(repetition_count() >= fewest, kMalformedPattern);
    require(accept("}"), kMalformedPattern);
    return fewest;
  }

  int repetition_count() {
    constexpr int kMostRepetitions = 1000;
    const size_t digits = std::min(rest_.find_first_not_of("0123456789"), rest_.size());
    require(digits == 1 || !rest_.starts_with('0'), kMalformedPattern);
    return number(digits, 10, kMostRepetitions);
  }

  int32_t number(size_t digits, int base, uint32_t most) {
    require(digits <= rest_.size(), kMalformedPattern);
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.begin() + digits, value, base);
    require(error == std::errc() && end == rest_.data() + digits && value <= most, kMalformedPattern);
    rest_.remove_prefix(digits);
    return static_cast<int32_t>(value);
  }

  RegexPart atom(int depth) {
    if (accept("(")) {
      const std::string opening = accept("?:") ? "(?:" : "(";
      RegexPart inner = alternatives(depth + 1);
      require(accept(")"), kMalformedPattern);
      inner.text = opening + inner.text + ')';
      return inner;
    }
    // PCRE2's own $ also matches before a last newline.
    if (accept("^") || accept("\\A")) return {"\\A"};
    if (accept("$") || accept("\\z")) return {"\\z"};
    if (accept("\\b")) return {"\\b"};
    if (accept("\\B")) return {"\\B"};
    require(rest_.find_first_of("*+?{") != 0, kMalformedPattern);
    return {pattern_for(characters()), false};
  }

  CodeSet characters() {
    if (accept(".")) return complement_of(dot_takes_newline_ ? CodeSet() : ascii_set("\n\n"));
    if (accept("[")) return bracketed_class();
    if (std::optional<CodeSet> named = perl_class()) return *named;
    const int32_t code = literal();
    return folded({{code, code}});
  }

  CodeSet folded(const CodeSet& set, bool is_negated = false) const {
    const CodeSet all = ignores_case_ ? with_both_cases(set) : set;
    return is_negated ? complement_of(all) : all;
  }

  std::optional<CodeSet> perl_class() {
    for (const NamedClass& each : kPerlClasses) {
      const auto capital = static_cast<char>(each.name[0] - 'a' + 'A');
      if (accept(std::string{'\\', each.name[0]})) return folded(ascii_set(each.ends));
      if (accept(std::string{'\\', capital})) return folded(ascii_set(each.ends), true);
    }
    return std::nullopt;
  }

  std::optional<CodeSet> posix_class() {
    // With no ":]" to follow, RE2 reads "[:" as two characters.
    if (rest_.find(":]", 2) == std::string_view::npos || !accept("[:")) return std::nullopt;
    const bool is_negated = accept("^");
    for (const NamedClass& each : kPosixClasses) {
      if (accept(each.name)) return folded(ascii_set(each.ends), is_negated);
    }
    throw std::invalid_argument(kMalformedPattern);
  }

  CodeSet bracketed_class() {
    const bool is_negated = accept("^");
    CodeSet set;
    // A "]" that comes first is a member.
    do {
      const CodeSet members = class_members();
      set.insert(set.end(), members.begin(), members.end());
    } while (!accept("]"));
    return is_negated ? complement_of(set) : set;
  }

  CodeSet class_members() {
    if (std::optional<CodeSet> named = posix_class()) return *named;
    if (std::optional<CodeSet> named = perl_class()) return *named;
    const int32_t first = literal();
    const int32_t last = !rest_.starts_with("-]") && accept("-") ? literal() : first;
    require(first <= last, kMalformedPattern);
    return folded({{first, last}});
  }

  int32_t literal() {
    const bool is_escaped = accept("\\");
    require(!rest_.empty(), kMalformedPattern);
    const Utf8Character character = first_character_of(rest_);
    require(character.code != kNoCodePoint, kMalformedPattern);
    rest_.remove_prefix(character.length);
    return is_escaped ? escaped(character.code) : character.code;
  }

  int32_t escaped(int32_t code) {
    switch (code) {
      case 'a': return '\a';
      case 'f': return '\f';
      case 'n': return '\n';
      case 'r': return '\r';
      case 't': return '\t';
      case 'v': return '\v';
      case 'x': return hexadecimal_code();
      default: break;
    }
    const bool is_letter = (code | 0x20) >= 'a' && (code | 0x20) <= 'z';
    require(code < kFirstBeyondAscii && !is_letter && (code < '0' || code > '9'), kMalformedPattern);
    return code;
  }

  int32_t hexadecimal_code() {
    if (!accept("{")) return number(2, 16, kLastCodePoint);
    const int32_t code = number(rest_.find('}'), 16, kLastCodePoint);
    accept("}");
    return code;
  }

  std::string_view rest_;
  bool ignores_case_ = false;
  bool dot_takes_newline_ = false;
};

}  // namespace

std::string translate_regex(std::string_view pattern) {
  constexpr size_t kLongestPattern = 8192;
  require(pattern.size() <= kLongestPattern, "the native engine takes regular expressions of at most 8192 bytes");
  return RegexTranslator(pattern).translate();
}

}  // namespace tfgraft::native
