// Turns strings into numbers or bytes, and numbers into strings.

#include <array>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "engine/host/broadcasting.h"
#include "engine/host/readers/reader_ops.h"
#include "engine/host/readers/texts.h"
#include "engine/size_limits.h"

namespace tfgraft::native {
namespace {

[[noreturn]] void refuse_number(std::string_view text) {
  constexpr size_t kLongestQuote = 40;
  throw std::invalid_argument("could not convert a string to a number: '" + std::string(text.substr(0, kLongestQuote)) +
                              "'");
}

template <std::integral Number>
Number parsed_number(std::string_view text) {
  const bool has_plus = text.starts_with('+') && !text.starts_with("+-");
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data() + (has_plus ? 1 : 0), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) refuse_number(text);
  return number;
}

/// Like TensorFlow, and unlike from_chars, strtod takes "+" and "0x", and gives infinity or zero out of range.
template <std::floating_point Number>
Number parsed_number(std::string_view text) {
  static const auto kPlainLocale = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string terminated(text);
  char* end = nullptr;
  const Number number = std::is_same_v<Number, float> ? strtof_l(terminated.c_str(), &end, kPlainLocale)
                                                      : strtod_l(terminated.c_str(), &end, kPlainLocale);
  if (text.empty() || end != terminated.c_str() + text.size()) refuse_number(text);
  return number;
}

HostKernel prepare_string_to_number(const HostNode& node) {
  return with_element_type<float, double, int32_t, int64_t>(
      node.attributes.type("out_type"), []<class Number>(Number) -> HostKernel {
        return [](HostCall& call) -> HostTensors {
          return {map_elements<Text>(call.input(0), call.threads,
                                     [](Text text) { return parsed_number<Number>(stripped(text.view())); })};
        };
      });
}

/// The attrs of AsString, which are those of printf.
class NumberFormat {
 public:
  explicit NumberFormat(const Attributes& attributes)
      : width_(attributes.integer("width")),
        precision_(attributes.integer("precision")),
        fills_with_zeros_(attributes.text("fill") == "0") {
    const Type type = attributes.type("T");
    const bool is_real = type == Type::Float32 || type == Type::Float64;
    const bool is_scientific = attributes.flag("scientific");
    const bool is_shortest = attributes.flag("shortest");
    require(is_real || is_index(type) || type == Type::Bool, "the native engine does not have the op for this type");
    require(is_real ? !is_scientific || !is_shortest : !is_scientific && !is_shortest && precision_ < 0,
            "its format does not suit its type");
    require(
        (fills_with_zeros_ || attributes.text("fill").empty()) && width_ <= kMostDigits && precision_ <= kMostDigits,
        "the native engine fills only with spaces or zeros, and writes at most 100 digits");
    if (is_scientific) notation_ = std::chars_format::scientific;
    if (is_shortest) notation_ = std::chars_format::general;
  }

  HostTensors operator()(HostCall& call) const {
    const HostTensor& numbers = call.input(0);
    TextWriter writer;
    with_element_type<int32_t, int64_t, float, double, bool>(numbers.type, [&]<class Number>(Number) {
      for (const Number number : numbers.elements<Number>()) {
        write(number, writer);
        writer.end_string();
      }
    });
    return {writer.finish(call.scope, numbers.sizes)};
  }

 private:
  static constexpr int kMostDigits = 100;

  static void write(bool value, TextWriter& writer) { writer.append(value ? "true" : "false"); }
  void write(std::integral auto number, TextWriter& writer) const {
    write_padded(std::to_string(number), fills_with_zeros_, writer);
  }
  void write(std::floating_point auto number, TextWriter& writer) const {
    constexpr int kDefaultPrecision = 6;
    // The largest double has 309 digits before its point.
    std::array<char, 320 + kMostDigits> digits;
    char* end = std::to_chars(digits.begin(), digits.end(), static_cast<double>(number), notation_,
                              precision_ < 0 ? kDefaultPrecision : static_cast<int>(precision_))
                    .ptr;
    write_padded({digits.begin(), end}, fills_with_zeros_ && std::isfinite(number), writer);
  }

  void write_padded(std::string_view digits, bool with_zeros, TextWriter& writer) const {
    const size_t sign = with_zeros && digits.starts_with('-') ? 1 : 0;
    writer.append(digits.substr(0, sign));
    for (int64_t i = std::ssize(digits); i < width_; ++i) writer.append(with_zeros ? '0' : ' ');
    writer.append(digits.substr(sign));
  }

  int64_t width_;
  int64_t precision_;
  bool fills_with_zeros_;
  std::chars_format notation_ = std::chars_format::fixed;
};

/// The value of each digit of web-safe base 64, and -1 for other bytes.
constexpr auto kBase64Digits = [] {
  std::array<int8_t, 256> values{};
  values.fill(-1);
  for (int8_t value = 0; const char digit : std::string_view("ABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                                             "abcdefghijklmnopqrstuvwxyz0123456789-_"))
    values[digit] = value++;
  return values;
}();

Text from_base64(std::string_view text, CallScope& scope) {
  if (text.size() % 4 == 0 && text.ends_with('=')) text.remove_suffix(text.ends_with("==") ? 2 : 1);
  require(text.size() % 4 != 1, "the length of a base64 string cannot be 1 modulo 4");
  const size_t size = text.size() * 3 / 4;
  // The last group is written whole.
  char* bytes = scope.allocate(size + 2);
  const auto digit = [&](size_t i) { return i < text.size() ? kBase64Digits[static_cast<uint8_t>(text[i])] : 0; };
  char* out = bytes;
  for (size_t i = 0; i < text.size(); i += 4) {
    const int32_t group = (digit(i) << 18) | (digit(i + 1) << 12) | (digit(i + 2) << 6) | digit(i + 3);
    require(group >= 0, "a string has a character that is not of web-safe base64");
    *out++ = static_cast<char>(group >> 16);
    *out++ = static_cast<char>(group >> 8);
    *out++ = static_cast<char>(group);
  }
  return {bytes, size};
}

HostTensors decode_base64(HostCall& call) {
  return {map_elements<Text>(call.input(0), {}, [&](Text text) { return from_base64(text.view(), call.scope); })};
}

/// DecodeRaw takes strings of one length. DecodePaddedRaw cuts them to a given one, or pads them with zeros.
HostKernel prepare_decode_raw(const HostNode& node) {
  const Type type = node.attributes.type("out_type");
  // A byte other than 0 and 1 is no bool.
  require(type != Type::Bool && type != Type::String && type != Type::List,
          "the native engine does not have the op for this type");
  require(node.attributes.flag("little_endian") || width_of(type) == 1, "the native engine reads only little-endian");
  return [type, is_padded = node.op == "DecodePaddedRaw"](HostCall& call) -> HostTensors {
    const std::span<const Text> texts = call.input(0).elements<Text>();
    int64_t length = texts.empty() ? 0 : static_cast<int64_t>(texts.front().size);
    if (is_padded) {
      length = call.input(1).integer();
      require(call.input(1).rank() == 0 && length > 0, "the fixed length of raw bytes must be a positive scalar");
    }
    require(length % width_of(type) == 0, "the length of raw bytes is not a multiple of the size of their type");
    kTextLimit.product(std::ssize(texts), length);
    const HostTensor result = HostTensor::allocate(type, joined({call.input(0).sizes, {length / width_of(type)}}));
    for (char* out = result.data; const Text text : texts) {
      require(is_padded || std::ssize(text.view()) == length, "the strings of raw bytes differ in length");
      const size_t copied = text.view().copy(out, length);
      std::memset(out + copied, 0, length - copied);
      out += length;
    }
    return {result};
  };
}

}  // namespace

std::vector<HostOp> conversion_ops() {
  return {
      {"StringToNumber", prepare_string_to_number},
      {"AsString", [](const HostNode& node) -> HostKernel { return NumberFormat(node.attributes); }},
      {"DecodeBase64", as_it_is<decode_base64>},
      {"DecodeRaw DecodePaddedRaw", prepare_decode_raw},
  };
}

}  // namespace tfgraft::native
