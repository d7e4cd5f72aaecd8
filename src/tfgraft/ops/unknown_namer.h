#pragma once

#include <fmt/core.h>

#include <map>
#include <string>

#include "tfgraft/ops/dim.h"

namespace tfgraft {

/// Numbers the unknowns from 1 in order of appearance, so that a report does not depend on what was inferred before.
class UnknownNamer {
 public:
  std::string operator()(const Dim& dim) {
    const std::string text = to_string(dim);
    std::string renamed;
    for (size_t at = 0; at < text.size();) {
      const size_t end = text[at] == 'd' ? std::min(text.find_first_not_of("0123456789", at + 1), text.size()) : at + 1;
      const std::string part = text.substr(at, end - at);
      renamed +=
          text[at] == 'd' ? fmt::format("d{}", numbers_.try_emplace(part, numbers_.size() + 1).first->second) : part;
      at = end;
    }
    return renamed;
  }

 private:
  std::map<std::string, size_t> numbers_;
};

}  // namespace tfgraft
