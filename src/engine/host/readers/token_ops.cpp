// Splits strings into tokens, and joins tokens into n-grams.

#include "engine/host/readers/reader_ops.h"
#include "engine/host/readers/texts.h"
#include "engine/host/rows.h"
#include "engine/size_limits.h"

namespace tfgraft::native {
namespace {

class Tokens {
 public:
  void add(std::string_view token) {
    kValuesLimit.check(std::ssize(all_) + 1);
    all_.push_back(Text::of(token));
  }

  /// The sparse tensor of the tokens that `split` adds for each string.
  static HostTensors of(const HostTensor& texts, const std::function<void(std::string_view, Tokens&)>& split) {
    require(texts.rank() == 1, "the strings to split are not a vector");
    Tokens tokens;
    Sizes splits = {0};
    for (const Text text : texts.elements<Text>()) {
      split(text.view(), tokens);
      splits.push_back(std::ssize(tokens.all_));
    }
    return sparse_tensor_of(splits, HostTensor::of({splits.back()}, tokens.all_));
  }

 private:
  std::vector<Text> all_;
};

/// Each byte of `delimiters` ends a token. With none, each byte of the text is a token.
void split_at_any(std::string_view text, std::string_view delimiters, bool skips_empty, Tokens& tokens) {
  if (delimiters.empty()) {
    for (size_t i = 0; i < text.size(); ++i) tokens.add(text.substr(i, 1));
    return;
  }
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find_first_of(delimiters, start), text.size());
    if (end > start || !skips_empty) tokens.add(text.substr(start, end - start));
    start = end + 1;
  }
}

HostKernel prepare_string_split(const HostNode& node) {
  return [skips_empty = node.attributes.flag("skip_empty")](HostCall& call) {
    const std::string_view delimiters = only_text(call.input(1));
    return Tokens::of(call.input(0), [&](std::string_view text, Tokens& tokens) {
      split_at_any(text, delimiters, skips_empty, tokens);
    });
  };
}

// After `cuts` cuts the rest is one token. A negative number never runs out.

void split_at_spaces(std::string_view text, int64_t cuts, Tokens& tokens) {
  for (text = without_leading_spaces(text); cuts != 0 && !text.empty(); --cuts) {
    const size_t length = std::ranges::find_if(text, is_space) - text.begin();
    tokens.add(text.substr(0, length));
    text = without_leading_spaces(text.substr(length));
  }
  if (cuts == 0) tokens.add(text);
}

void split_at_separator(std::string_view text, std::string_view separator, int64_t cuts, Tokens& tokens) {
  for (; cuts != 0; --cuts) {
    const size_t length = text.find(separator);
    if (length == std::string_view::npos) break;
    tokens.add(text.substr(0, length));
    text.remove_prefix(length + separator.size());
  }
  tokens.add(text);
}

HostKernel prepare_string_split_v2(const HostNode& node) {
  return [cuts = node.attributes.integer("maxsplit")](HostCall& call) {
    const std::string_view separator = only_text(call.input(1));
    return Tokens::of(call.input(0), [&](std::string_view text, Tokens& tokens) {
      if (separator.empty() && cuts != 0) return split_at_spaces(text, cuts, tokens);
      split_at_separator(text, separator, cuts, tokens);
    });
  };
}

/// With a width of 3 and one pad at each end, [a, b] gives "< a b" and "a b >".
class NGrams {
 public:
  explicit NGrams(const Attributes& attributes)
      : widths_(attributes.ints("ngram_widths")),
        separator_(attributes.text("separator")),
        left_pad_(attributes.text("left_pad")),
        right_pad_(attributes.text("right_pad")),
        pad_width_(attributes.integer("pad_width")),
        keeps_short_rows_(attributes.flag("preserve_short_sequences")) {
    constexpr int64_t kWidest = 1024;
    require(!widths_.empty() && std::ranges::min(widths_) > 0 && std::ranges::max(widths_) <= kWidest &&
                pad_width_ <= kWidest,
            "the native engine takes n-grams of 1 to 1024 tokens");
  }

  HostTensors operator()(HostCall& call) const {
    const HostTensor& data = call.input(0);
    const HostTensor& data_splits = call.input(1);
    require(data.rank() == 1, "the tokens of n-grams are not a vector");
    const Sizes rows = checked_splits(data_splits, data.count());
    if (data.count() == 0) return {data, data_splits};
    TextWriter writer;
    Sizes splits = {0};
    for (size_t row = 0; row + 1 < rows.size(); ++row) {
      write_row(data.elements<Text>().subspan(rows[row], rows[row + 1] - rows[row]), writer);
      splits.push_back(writer.count());
      kValuesLimit.check(writer.count());
    }
    return {writer.finish(call.scope, {writer.count()}), index_vector(data_splits.type, splits)};
  }

 private:
  void write_row(std::span<const Text> tokens, TextWriter& writer) const {
    const int64_t before = writer.count();
    for (const int64_t width : widths_) {
      const int64_t pads = pad_width_ < 0 ? width - 1 : std::min(pad_width_, width - 1);
      for (int64_t first = -pads; first + width <= std::ssize(tokens) + pads; ++first)
        write_one(tokens, first, first + width, writer);
    }
    if (keeps_short_rows_ && writer.count() == before && !tokens.empty())
      write_one(tokens, -pad_width_, std::ssize(tokens) + pad_width_, writer);
  }

  /// Positions outside the tokens are pads.
  void write_one(std::span<const Text> tokens, int64_t begin, int64_t end, TextWriter& writer) const {
    for (int64_t i = begin; i < end; ++i) {
      if (i > begin) writer.append(separator_);
      if (i < 0) {
        writer.append(left_pad_);
      } else {
        writer.append(i < std::ssize(tokens) ? tokens[i].view() : right_pad_);
      }
    }
    writer.end_string();
  }

  Sizes widths_;
  std::string separator_;
  std::string left_pad_;
  std::string right_pad_;
  int64_t pad_width_;
  bool keeps_short_rows_;
};

}  // namespace

std::vector<HostOp> token_ops() {
  constexpr auto kAllButTheShape = [](const HostNode&, int output) { return output < 2; };
  return {
      {"StringSplit", prepare_string_split, kAllButTheShape},
      {"StringSplitV2", prepare_string_split_v2, kAllButTheShape},
      {"StringNGrams", [](const HostNode& node) -> HostKernel { return NGrams(node.attributes); },
       [](const HostNode&, int output) { return output == 0; }},
  };
}

}  // namespace tfgraft::native
