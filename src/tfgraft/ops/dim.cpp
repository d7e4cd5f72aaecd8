#include "tfgraft/ops/dim.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>

namespace tfgraft {
namespace {

// Past these an expression tells us nothing that a fresh unknown would not, and its cost would grow with the graph.
constexpr size_t kMostTerms = 8;
constexpr size_t kMostFactors = 6;
constexpr size_t kLongestName = 160;
constexpr int64_t kLargestCoefficient = int64_t{1} << 30;

/// The names of the unknowns that a term multiplies, sorted. A quotient or a broadcast is named by its own text.
using Factors = std::vector<std::string>;

int64_t floor_quotient(int64_t a, int64_t b) { return (a / b) - (a % b < 0 ? 1 : 0); }

}  // namespace

struct Dim::Terms : std::map<Factors, int64_t> {};

struct Dim::Symbolic {
  Terms terms;
  /// If this is the broadcast of several sizes, their texts.
  std::set<std::string> broadcast_of;
};

Dim::Terms Dim::terms() const {
  Terms all = symbolic_ ? symbolic_->terms : Terms();
  if (offset_ != 0) all[{}] = offset_;
  return all;
}

Dim Dim::from_terms(Terms terms) {
  std::erase_if(terms, [](const auto& term) { return term.second == 0; });
  const auto unwieldy = [](const auto& term) {
    return term.first.size() > kMostFactors || std::abs(term.second) > kLargestCoefficient;
  };
  if (terms.size() > kMostTerms || std::ranges::any_of(terms, unwieldy)) return {};
  Dim dim = terms[{}];
  terms.erase(Factors());
  if (!terms.empty()) dim.symbolic_ = std::make_shared<const Symbolic>(Symbolic{std::move(terms)});
  return dim;
}

Dim Dim::named(std::string name) {
  if (name.size() > kLongestName) return {};
  Terms terms;
  terms[{std::move(name)}] = 1;
  return from_terms(std::move(terms));
}

Dim Dim::fresh() {
  static std::atomic<uint64_t> count = 0;
  return named("d" + std::to_string(++count));
}

Dim Dim::batch() { return named("B"); }

Dim Dim::shared(std::string_view name) {
  // In digits, as fresh unknowns are, since letters mean something in the text of a Dim. No fresh one starts with 0.
  std::string digits = "d0";
  for (const unsigned char letter : name) digits += std::to_string(100 + letter);
  return named(digits);
}

bool Dim::non_negative() const {
  return known_ && offset_ >= 0 &&
         (!symbolic_ || std::ranges::all_of(symbolic_->terms, [](const auto& term) { return term.second > 0; }));
}

bool Dim::mentions_batch() const { return symbolic_ && to_string(*this).find('B') != std::string::npos; }

bool Dim::operator==(const Dim& other) const {
  if (!known_ || !other.known_ || offset_ != other.offset_) return false;
  return symbolic_ == other.symbolic_ || (symbolic_ && other.symbolic_ && symbolic_->terms == other.symbolic_->terms);
}

namespace {
bool fits_terms(const Dim& dim) {
  return dim.known() && dim.number() <= kLargestCoefficient && dim.number() >= -kLargestCoefficient;
}
}  // namespace

Dim operator+(const Dim& a, const Dim& b) {
  if (int64_t sum = 0; a.is_number() && b.is_number()) {
    return __builtin_add_overflow(a.offset_, b.offset_, &sum) ? Dim() : Dim(sum);
  }
  if (b == 0) return a;
  if (!fits_terms(a) || !fits_terms(b)) return {};
  Dim::Terms sum = a.terms();
  for (const auto& [factors, coefficient] : b.terms()) sum[factors] += coefficient;
  return Dim::from_terms(std::move(sum));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (int64_t result = 0; a.is_number() && b.is_number()) {
    return __builtin_mul_overflow(a.offset_, b.offset_, &result) ? Dim() : Dim(result);
  }
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (!fits_terms(a) || !fits_terms(b)) return {};
  Dim::Terms result;
  for (const auto& [left, left_coefficient] : a.terms()) {
    for (const auto& [right, right_coefficient] : b.terms()) {
      Factors factors;
      std::ranges::merge(left, right, std::back_inserter(factors));
      int64_t& coefficient = result[factors];
      if (__builtin_add_overflow(coefficient, left_coefficient * right_coefficient, &coefficient)) return {};
    }
  }
  return Dim::from_terms(std::move(result));
}

Dim exact_div(const Dim& a, const Dim& b) {
  if (b == 1) return a;
  if (a.is_number() && b.is_number()) {
    return b.offset_ > 0 && a.offset_ % b.offset_ == 0 ? Dim(a.offset_ / b.offset_) : Dim();
  }
  if (!fits_terms(a) || !fits_terms(b) || b == 0) return {};
  // Long division by the divisor's term of highest degree.
  const auto leading = [](const Dim& dim) {
    const Dim::Terms terms = dim.terms();
    return *std::ranges::max_element(terms, [](const auto& x, const auto& y) {
      return x.first.size() != y.first.size() ? x.first.size() < y.first.size() : x.first > y.first;
    });
  };
  const auto [divisor_factors, divisor] = leading(b);
  Dim quotient = 0;
  Dim rest = a;
  for (size_t step = 0; step <= kMostTerms && rest.known(); ++step) {
    if (rest == 0) return quotient;
    const auto [factors, coefficient] = leading(rest);
    if (!std::ranges::includes(factors, divisor_factors) || coefficient % divisor != 0) break;
    Factors left;
    std::ranges::set_difference(factors, divisor_factors, std::back_inserter(left));
    Dim::Terms term;
    term[left] = coefficient / divisor;
    const Dim part = Dim::from_terms(std::move(term));
    quotient = quotient + part;
    rest = rest - (part * b);
  }
  return {};
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (!b.is_number() || b.offset_ == 1) return exact_div(a, b);
  if (!a.known() || b.offset_ <= 0) return {};
  if (a.is_number()) return floor_quotient(a.offset_, b.offset_);
  // Whole multiples come out; what stays under the division has no negative coefficient, so it is at least 0.
  Dim::Terms whole;
  Dim::Terms remainder;
  for (const auto& [factors, coefficient] : a.terms()) {
    whole[factors] = floor_quotient(coefficient, b.offset_);
    remainder[factors] = coefficient - (whole[factors] * b.offset_);
  }
  const Dim rest = Dim::from_terms(std::move(remainder));
  if (!rest.known()) return {};
  const Dim quotient = rest.is_number() ? Dim(0) : Dim::named("((" + to_string(rest) + ")/" + to_string(b) + ")");
  return Dim::from_terms(std::move(whole)) + quotient;
}

Dim truncated_count(const Dim& a, int64_t b) {
  if (a.is_number()) return a.offset_ / b < 0 ? Dim() : Dim(a.offset_ / b);
  if (!a.known() || a.non_negative() || b == 1) return floor_div(a, b);
  // Just below zero this differs from rounding down, so no whole multiple may come out.
  return Dim::named("((" + to_string(a) + ")/" + std::to_string(b) + ")");
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1 || b.is_number()) return b;
  if (a.is_number()) return a;
  if (!a.known() || !b.known()) return {};
  std::set<std::string> members;
  for (const Dim* dim : {&a, &b}) {
    members.insert(dim->symbolic_->broadcast_of.begin(), dim->symbolic_->broadcast_of.end());
    if (dim->symbolic_->broadcast_of.empty()) members.insert(to_string(*dim));
  }
  std::string name;
  for (const std::string& member : members) name += (name.empty() ? "(" : "|") + member;
  Dim result = Dim::named(name + ')');
  if (result.known()) result.symbolic_ = std::make_shared<const Dim::Symbolic>(Dim::Symbolic{result.terms(), members});
  return result;
}

std::string to_string(const Dim& dim) {
  if (!dim.known()) return "?";
  if (dim.is_number()) return std::to_string(dim.offset_);
  std::string text;
  for (const auto& [factors, coefficient] : dim.symbolic_->terms) {
    if (coefficient < 0 || !text.empty()) text += coefficient < 0 ? '-' : '+';
    for (size_t i = 0; i < factors.size(); ++i) text += (i == 0 ? "" : "*") + factors[i];
    if (std::abs(coefficient) != 1) text += '*' + std::to_string(std::abs(coefficient));
  }
  if (dim.offset_ != 0) text += (dim.offset_ > 0 ? "+" : "") + std::to_string(dim.offset_);
  return text;
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Dims to_dims(const Ints& sizes) {
  Dims dims;
  dims.reserve(sizes.size());
  for (const int64_t size : sizes) dims.push_back(size < 0 ? Dim() : Dim(size));
  return dims;
}

Ints to_sizes(const Dims& dims) {
  Ints sizes;
  sizes.reserve(dims.size());
  for (const Dim& dim : dims) sizes.push_back(dim.is_number() ? dim.number() : -1);
  return sizes;
}

std::optional<Ints> to_numbers(const Dims& dims) {
  if (!std::ranges::all_of(dims, &Dim::is_number)) return std::nullopt;
  return to_sizes(dims);
}

std::string to_string(const Dims& dims) {
  std::string text;
  for (const Dim& dim : dims) text += (text.empty() ? "" : ",") + to_string(dim);
  return '[' + text + ']';
}

}  // namespace tfgraft
