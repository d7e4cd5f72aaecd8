#include "tfgraft/ops/einsum.h"

#include <algorithm>

namespace tfgraft {
namespace {

constexpr std::string_view kEllipsis = "...";
constexpr std::string_view kEllipsisLabels = "9876543210";

bool expand(std::string& term, int64_t axes) {
  const size_t at = term.find(kEllipsis);
  if (at == std::string::npos) return axes == 0;
  if (axes < 0 || axes > std::ssize(kEllipsisLabels)) return false;
  term.replace(at, kEllipsis.size(), kEllipsisLabels.substr(kEllipsisLabels.size() - axes));
  return true;
}

}  // namespace

std::optional<Equation> parse_equation(std::string text, const std::vector<int>& ranks) {
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  if (arrow == std::string::npos || text.find_first_of(kEllipsisLabels) != std::string::npos) return std::nullopt;
  Equation equation{.output = text.substr(arrow + 2)};
  int64_t widest_ellipsis = 0;
  size_t start = 0;
  for (const int rank : ranks) {
    if (start > arrow) return std::nullopt;
    const size_t end = std::min(text.find(',', start), arrow);
    std::string& term = equation.inputs.emplace_back(text.substr(start, end - start));
    const int64_t spare = rank - (std::ssize(term) - std::ranges::count(term, '.'));
    if (!expand(term, spare) || std::ssize(term) != rank) return std::nullopt;
    widest_ellipsis = std::max(widest_ellipsis, spare);
    start = end + 1;
  }
  if (start != arrow + 1 || !expand(equation.output, widest_ellipsis)) return std::nullopt;
  return equation;
}

}  // namespace tfgraft
