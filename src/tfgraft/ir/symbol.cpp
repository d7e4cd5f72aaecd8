#include "tfgraft/ir/symbol.h"

#include <absl/container/flat_hash_map.h>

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
  const std::scoped_lock lock(mutex);
  if (const auto found = by_text.find(text); found != by_text.end()) {
    entry_ = found->second;
    return;
  }
  entries.push_back({std::string(text), static_cast<uint32_t>(entries.size())});
  entry_ = &entries.back();
  by_text.emplace(entry_->text, entry_);
}

}  // namespace tfgraft
