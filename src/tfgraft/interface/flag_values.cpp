#include "tfgraft/interface/flag_values.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "tfgraft/ir/literal.h"
#include "tfgraft/support/error.h"

namespace tfgraft {
namespace {

/// Capitals, and digits after the first.
bool is_size_name(const std::string& word) {
  constexpr size_t kLongestName = 8;
  const auto fits = [](unsigned char c) { return absl::ascii_isupper(c) || absl::ascii_isdigit(c); };
  return !word.empty() && word.size() <= kLongestName && absl::ascii_isupper(word.front()) &&
         std::ranges::all_of(word, fits);
}

}  // namespace

std::string trimmed(std::string_view text) {
  std::string result(text);
  absl::StripAsciiWhitespace(&result);
  return result;
}

InputChoice parse_input_choice(std::string_view text) {
  const size_t equals = text.find('=');
  InputChoice choice{trimmed(text.substr(0, equals))};
  if (equals == std::string_view::npos) return choice;
  const std::string sizes = trimmed(text.substr(equals + 1));
  Ints& dims = choice.shape.emplace().dims.emplace();
  if (absl::AsciiStrToLower(sizes) == "scalar") return choice;
  std::vector<std::string> names;
  for (const auto part : absl::StrSplit(sizes, absl::ByAnyChar("xX"))) {
    int64_t& size = dims.emplace_back(-1);
    const std::string word(absl::StripAsciiWhitespace(part));
    const bool is_free = word == "?" || absl::AsciiStrToLower(word) == "none";
    names.push_back(!is_free && is_size_name(word) ? word : "");
    if (!is_free && names.back().empty() && (!absl::SimpleAtoi(word, &size) || size < -1)) {
      throw BadInput("--inputs: '{}' is not a shape; write one like 1x?x3, BxT or scalar", text.substr(equals + 1));
    }
  }
  if (!std::ranges::all_of(names, &std::string::empty)) choice.size_names = std::move(names);
  return choice;
}

Tensor parse_setting(const std::string& text, DType dtype, const Shape& shape) {
  Ints dims = shape.is_fixed() ? *shape.dims : Ints();
  if (dtype == DType::String && !text.starts_with("string[")) return Tensor::from_strings(dims, {text});
  if (dtype == DType::String) {
    const Tensor literal = *Scanner(text).attr().get_if<Tensor>();
    if (literal.rank() == 0) return Tensor::from_strings(dims, literal.stored_strings());
    if (!shape.admits(literal.dims()))
      throw BadInput("the shape {} does not fit {}", to_string(Shape{literal.dims()}), to_string(shape));
    return literal;
  }
  const bool list = text.starts_with('[') && text.ends_with(']');
  std::vector<double> reals;
  Ints integers;
  for (const auto part : absl::StrSplit(list ? text.substr(1, text.size() - 2) : text, ',')) {
    bool flag = false;
    bool parsed = false;
    if (dtype == DType::Bool) {
      parsed = absl::SimpleAtob(absl::StripAsciiWhitespace(part), &flag);
      integers.push_back(flag ? 1 : 0);
    } else {
      parsed = is_float(dtype) ? absl::SimpleAtod(part, &reals.emplace_back())
                               : absl::SimpleAtoi(part, &integers.emplace_back());
    }
    if (!parsed) throw BadInput("'{}' is not a {} value", text, long_name(dtype));
  }
  const auto count = static_cast<int64_t>(reals.size() + integers.size());
  if (!shape.is_fixed() && (list || count > 1)) dims = {count};
  if (!shape.admits(dims) || (count > 1 && count != checked_product(dims)))
    throw BadInput("'{}' does not fit the shape {}", text, to_string(shape));
  if (is_float(dtype)) return Tensor::from_doubles(dtype, dims, reals);
  if (Tensor::vector(dtype, integers).ints() != integers)
    throw BadInput("'{}' is out of range for {}", text, long_name(dtype));
  return Tensor::from_ints(dtype, dims, integers);
}

}  // namespace tfgraft
