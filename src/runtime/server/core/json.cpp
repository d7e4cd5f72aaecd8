#include "runtime/server/core/json.h"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <cstdlib>

#include "runtime/server/core/refusal.h"
#include "runtime/server/core/text.h"

namespace tfgraft::server {
namespace {

/// Takes RapidJSON's events. Its own document would round some numbers wrongly, and has no limit on depth.
class ValueCollector : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, ValueCollector> {
 public:
  using Kind = JsonValue::Kind;

  explicit ValueCollector(std::vector<JsonValue>& values) : values_(values) {}

  // NOLINTBEGIN(readability-identifier-naming, bugprone-derived-method-shadowing-base-method): these are RapidJSON's.
  bool Null() {
    add(Kind::Null);
    return true;
  }
  bool Bool(bool truth) {
    add(Kind::Bool).truth = truth;
    return true;
  }
  bool RawNumber(const char* characters, rapidjson::SizeType size, bool /*copy*/) {
    const std::string_view text(characters, size);
    if (const auto integer = number_in<int64_t>(text)) {
      add(Kind::Integer).integer = *integer;
    } else if (const auto large = number_in<uint64_t>(text)) {
      add(Kind::Unsigned).large = *large;
    } else if (const auto real = number_in<double>(text)) {
      add(Kind::Real).real = *real;
    } else {
      // This one rounds to zero or to infinity.
      const std::string whole(text);
      char* end = nullptr;
      add(Kind::Real).real = std::strtod(whole.c_str(), &end);
      return *end == '\0';
    }
    return true;
  }
  bool String(const char* characters, rapidjson::SizeType size, bool /*copy*/) {
    add(Kind::String).characters = characters;
    values_.back().size = size;
    return true;
  }
  bool StartObject() { return open(Kind::Object); }
  bool StartArray() { return open(Kind::List); }
  bool EndObject(rapidjson::SizeType size) { return close(size); }
  bool EndArray(rapidjson::SizeType size) { return close(size); }
  // NOLINTEND(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

  bool is_too_deep() const { return open_.size() > kDeepestJson; }

 private:
  JsonValue& add(Kind kind) { return values_.emplace_back(JsonValue{kind}); }

  bool open(Kind kind) {
    open_.push_back(values_.size());
    add(kind);
    return !is_too_deep();
  }

  bool close(uint32_t size) {
    values_[open_.back()].size = size;
    values_[open_.back()].descendants = values_.size() - open_.back() - 1;
    open_.pop_back();
    return true;
  }

  std::vector<JsonValue>& values_;
  std::vector<size_t> open_;
};

}  // namespace

const JsonValue* JsonValue::find(std::string_view key) const {
  if (!is_object()) return nullptr;
  for (const JsonValue& each : *this) {
    if (each.text() == key) return &each.value();
  }
  return nullptr;
}

const char* JsonValue::describe() const {
  switch (kind) {
    case Kind::Null: return "null";
    case Kind::Bool: return "a boolean";
    case Kind::Integer:
    case Kind::Unsigned: return "an integer";
    case Kind::Real: return "a floating-point number";
    case Kind::String: return "a string";
    case Kind::List: return "a list";
    default: return "an object";
  }
}

JsonDocument::JsonDocument(std::string text) : text_(std::move(text)) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseNanAndInfFlag |
                              rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseStopWhenDoneFlag;
  rapidjson::InsituStringStream stream(text_.data() + (text_.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  ValueCollector collector(values_);
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, collector);
  if (collector.is_too_deep()) reject("the JSON is nested more than {} deep", kDeepestJson);
  if (!result)
    reject("the JSON is malformed at byte {}: {}", result.Offset(), rapidjson::GetParseError_En(result.Code()));
}

}  // namespace tfgraft::server
