// Matches and replaces regular expressions that are constant.

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "engine/host/readers/reader_ops.h"
#include "engine/host/readers/regex_translation.h"
#include "engine/host/readers/texts.h"
#include "engine/host/readers/utf8.h"

namespace tfgraft::native {
namespace {

using CompiledRegex = std::shared_ptr<pcre2_code>;

CompiledRegex compile_regex(std::string_view pattern, uint32_t options) {
  const std::string translated = translate_regex(pattern);
  int error = 0;
  size_t offset = 0;
  const CompiledRegex code(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(), options,
                                         &error, &offset, nullptr),
                           pcre2_code_free);
  require(code != nullptr, "its regular expression is too large for the native engine");
  return code;
}

/// Searches the strings of one call. RE2 takes linear time and backtracking need not, so the searches share a budget
/// that is linear in the text. PCRE2's own limit would not do: it starts anew at each position.
class RegexSearch {
 public:
  RegexSearch(const CompiledRegex& code, std::span<const Text> texts)
      : code_(code.get()),
        data_(pcre2_match_data_create_from_pattern(code_, nullptr), pcre2_match_data_free),
        context_(pcre2_match_context_create(nullptr), pcre2_match_context_free),
        steps_left_(kFreeSteps + (kStepsPerByte * std::ssize(texts) * (mean_length(texts) + 1))) {
    constexpr uint32_t kMostHeapKibibytes = 256 << 10;
    if (!data_ || !context_) throw std::bad_alloc();
    pcre2_set_callout(context_.get(), charge, this);
    pcre2_set_heap_limit(context_.get(), kMostHeapKibibytes);
  }
  RegexSearch(const RegexSearch&) = delete;
  RegexSearch& operator=(const RegexSearch&) = delete;

  /// Whether there is a match that begins at `start` or later.
  bool find(std::string_view text, size_t start) {
    text_ = text.empty() ? "" : text;
    position_ = start;
    const int outcome = pcre2_match(code_, reinterpret_cast<PCRE2_SPTR>(text_.data()), text_.size(), start, 0,
                                    data_.get(), context_.get());
    if (outcome < PCRE2_ERROR_NOMATCH) {
      throw CodedError(Code::ResourceExhausted,
                       "a regular expression needs more than the native engine's 256 steps for each byte, or 256 MiB");
    }
    return outcome >= 0;
  }

  size_t start_of(int group) const { return pcre2_get_ovector_pointer(data_.get())[2 * group]; }
  size_t end_of(int group) const { return pcre2_get_ovector_pointer(data_.get())[(2 * group) + 1]; }
  /// Empty if the group took no part in the last match.
  std::string_view text_of(int group) const {
    return start_of(group) == PCRE2_UNSET ? "" : text_.substr(start_of(group), end_of(group) - start_of(group));
  }

 private:
  static constexpr int64_t kFreeSteps = int64_t{1} << 26;
  static constexpr int64_t kStepsPerByte = 256;

  /// A callout costs a step, and one more for each byte that the match has advanced since the last.
  static int charge(pcre2_callout_block* block, void* argument) {
    RegexSearch& search = *static_cast<RegexSearch*>(argument);
    const size_t position = block->current_position;
    search.steps_left_ -= 1 + static_cast<int64_t>(position - std::min(position, search.position_));
    search.position_ = position;
    return search.steps_left_ < 0 ? PCRE2_ERROR_CALLOUT : 0;
  }

  const pcre2_code* code_;
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data_;
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context_;
  int64_t steps_left_;
  std::string_view text_;
  size_t position_ = 0;
};

/// The static ops have as attrs what the others have as inputs.
std::string_view regex_parameter(const HostNode& node, std::string_view attr, int input) {
  return node.op.starts_with("Static") ? node.attributes.text(attr) : only_text(node.constant(input));
}

HostKernel prepare_full_match(const HostNode& node) {
  return [code = compile_regex(regex_parameter(node, "pattern", 1), PCRE2_ANCHORED | PCRE2_ENDANCHORED)](
             HostCall& call) -> HostTensors {
    const std::span<const Text> texts = call.input(0).elements<Text>();
    RegexSearch search(code, texts);
    const HostTensor result = HostTensor::allocate(Type::Bool, call.input(0).sizes);
    std::ranges::transform(texts, result.elements<bool>().begin(),
                           [&](Text text) { return search.find(text.view(), 0); });
    return {result};
  };
}

class RegexReplacement {
 public:
  explicit RegexReplacement(const HostNode& node)
      : code_(compile_regex(regex_parameter(node, "pattern", 1), 0)),
        rewrite_(regex_parameter(node, "rewrite", 2)),
        is_global_(node.attributes.flag("replace_global")) {
    uint32_t groups = 0;
    pcre2_pattern_info(code_.get(), PCRE2_INFO_CAPTURECOUNT, &groups);
    for (size_t i = rewrite_.find('\\'); i != std::string::npos; i = rewrite_.find('\\', i + 2)) {
      const char next = rewrite_[i + 1];
      require(next == '\\' || (next >= '0' && next <= '9' && next - '0' <= static_cast<int>(groups)),
              "its replacement has a backslash that names no group");
    }
  }

  HostTensors operator()(HostCall& call) const {
    RegexSearch search(code_, call.input(0).elements<Text>());
    return {rewrite_texts(call.input(0), call.scope,
                          [&](std::string_view text, TextWriter& writer) { replace(text, search, writer); })};
  }

 private:
  /// As in RE2, an empty match just after another match does not count: "b*" turns "abc" into "-a-c-".
  void replace(std::string_view text, RegexSearch& search, TextWriter& writer) const {
    size_t copied = 0;
    std::optional<size_t> last_end;
    for (size_t start = 0; search.find(text, start);) {
      if (search.end_of(0) == last_end) {
        if (start == text.size()) break;
        start += length_to_skip(text.substr(start));
        continue;
      }
      writer.append(text.substr(copied, search.start_of(0) - copied));
      write_rewrite(search, writer);
      last_end = copied = start = search.end_of(0);
      if (!is_global_) break;
    }
    writer.append(text.substr(copied));
  }

  /// One character, or one byte of malformed text. RE2 takes a surrogate for a character.
  static size_t length_to_skip(std::string_view text) {
    if (text.size() >= 3 && text[0] == '\xED' && (text[1] & 0xC0) == 0x80 && (text[2] & 0xC0) == 0x80) return 3;
    const Utf8Character character = first_character_of(text);
    return character.code == kNoCodePoint ? 1 : character.length;
  }

  void write_rewrite(const RegexSearch& search, TextWriter& writer) const {
    for (size_t i = 0; i < rewrite_.size(); ++i) {
      const bool is_escape = rewrite_[i] == '\\';
      if (is_escape) ++i;
      if (is_escape && rewrite_[i] != '\\') {
        writer.append(search.text_of(rewrite_[i] - '0'));
      } else {
        writer.append(rewrite_[i]);
      }
    }
  }

  CompiledRegex code_;
  std::string rewrite_;
  bool is_global_;
};

}  // namespace

std::vector<HostOp> regex_ops() {
  return {
      {"StaticRegexFullMatch RegexFullMatch", prepare_full_match},
      {"StaticRegexReplace RegexReplace", [](const HostNode& node) -> HostKernel { return RegexReplacement(node); }},
  };
}

}  // namespace tfgraft::native
