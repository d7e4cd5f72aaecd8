#include "tfgraft/ir/symbol.h"

#include <absl/container/flat_hash_map.h>

#include <array>
#include <deque>
#include <mutex>

namespace tfgraft {

Symbol::Symbol() {
  static const Symbol kEmpty{std::string_view()};
  entry_ = kEmpty.entry_;
}

Symbol::Symbol(std::string_view text) {
  static std::mutex mutex;
  static std::deque<Entry> entries;
  static absl::flat_hash_map<std::string_view, const Entry*> by_text;
  // A graph asks for the same few names over and over, and this answers most without the lock or a full hash.
  thread_local std::array<const Entry*, 256> recent{};
  const Entry*& guess =
      recent[text.empty() ? 0 : static_cast<uint8_t>((text.size() * 37) + (text.front() * 7) + text.back())];
  if (!guess || guess->text != text) {
    const std::scoped_lock lock(mutex);
    if (!by_text.contains(text)) {
      entries.push_back({std::string(text), static_cast<uint32_t>(entries.size())});
      by_text.emplace(entries.back().text, &entries.back());
    }
    guess = by_text[text];
  }
  entry_ = guess;
}

}  // namespace tfgraft
