// What the ops on strings share.
#pragma once

#include "engine/host/host_op.h"

namespace tfgraft::native {

/// Throws std::invalid_argument unless the tensor is one string, of rank 0.
std::string_view only_text(const HostTensor& tensor);

/// As in the "C" locale, whichever the process has.
constexpr bool is_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }
std::string_view without_leading_spaces(std::string_view text);
std::string_view stripped(std::string_view text);

/// The mean length of the strings, rounded up.
int64_t mean_length(std::span<const Text> texts);

/// Makes strings one after another, in one buffer.
class TextWriter {
 public:
  /// Adds to the current string. Throws CodedError past the limit on text.
  void append(std::string_view bytes);
  void append(char byte) { append({&byte, 1}); }
  void end_string() { ends_.push_back(bytes_.size()); }
  int64_t count() const { return std::ssize(ends_); }

  /// The strings that were ended, with their bytes in the scope.
  HostTensor finish(CallScope& scope, Sizes sizes) const;

 private:
  std::string bytes_;
  std::vector<size_t> ends_;
};

/// A tensor of the same sizes, in which each string is what `write` appends for the original.
HostTensor rewrite_texts(const HostTensor& texts, CallScope& scope,
                         const std::function<void(std::string_view, TextWriter&)>& write);

}  // namespace tfgraft::native
