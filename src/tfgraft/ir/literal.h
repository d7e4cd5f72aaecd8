#pragma once

#include <string>
#include <string_view>

#include "tfgraft/ir/attr.h"

namespace tfgraft {

/// Reads the tokens and literals that the text form and the table of op signatures share.
///
///   attr:    3   0.5   true   "SAME"   f32   shape[?,3]   @function   [attr, ...]   tensor
///   tensor:  f32[2,2]{1, 2, 3, 4}   f32[64]{0}   string[]{"a"}
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  bool at_end();
  /// The next character that is not space or comment; 0 at the end.
  char peek();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// A name, bare or quoted.
  std::string word();
  /// The next bare word, left unread.
  std::string_view peek_word();
  Shape shape();
  Attr attr(int depth = 0);
  /// "{name=attr, ...}", if present.
  Attrs attrs();

  /// Reads comma-separated items up to and including `close`.
  template <class ReadItem>
  void items(std::string_view close, ReadItem&& read_item) {
    if (accept(close)) return;
    do {
      read_item();
    } while (accept(","));
    expect(close);
  }

  /// Throws BadInput with the line number.
  [[noreturn]] void fail(std::string_view message) const;

 private:
  Attr number();
  Tensor tensor(DType dtype);

  std::string_view text_;
  size_t position_ = 0;
};

/// Tensors with more than `most_elements` stored values are cut short, and then cannot be read back.
std::string to_literal(const Attr& attr, int64_t most_elements);
/// Quotes a name unless it is a bare word.
std::string to_word(std::string_view name);

}  // namespace tfgraft
