// A parsed JSON text, which may have NaN and Infinity as bare words. The values lie in one array, each followed by
// those inside it:
//
//   {"x": [1, 2]}    is    object, "x", list, 1, 2
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tfgraft::server {

constexpr size_t kDeepestJson = 64;

struct JsonValue {
  /// An Unsigned is past the range of int64, and a Real is any number with a point or an exponent, or past that.
  enum class Kind : uint8_t { Null, Bool, Integer, Unsigned, Real, String, List, Object };

  /// Walks the items of a list, or the keys of an object.
  struct Iterator {
    const JsonValue* value;
    bool is_at_keys;

    const JsonValue& operator*() const { return *value; }
    void operator++() { value = (is_at_keys ? value + 1 : value)->after(); }
    bool operator==(const Iterator&) const = default;
  };

  Kind kind;
  /// A string's bytes, a list's items, or an object's keys.
  uint32_t size = 0;
  union {
    bool truth;
    int64_t integer;
    uint64_t large;
    double real;
    const char* characters;
    /// For a list or an object: all the values inside it, at any depth.
    size_t descendants = 0;
  };

  bool is_list() const { return kind == Kind::List; }
  bool is_object() const { return kind == Kind::Object; }
  std::string_view text() const { return {characters, size}; }
  Iterator begin() const { return {this + 1, is_object()}; }
  Iterator end() const { return {after(), is_object()}; }
  /// For a key.
  const JsonValue& value() const { return this[1]; }
  /// Null unless this is an object with that key.
  const JsonValue* find(std::string_view key) const;
  /// "a list", for a message.
  const char* describe() const;

 private:
  const JsonValue* after() const { return this + 1 + (is_list() || is_object() ? descendants : 0); }
};

class JsonDocument {
 public:
  /// Throws CodedError. What follows the first value is ignored, as Serving does.
  explicit JsonDocument(std::string text);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;

  const JsonValue& root() const { return values_.front(); }

 private:
  /// Strings are decoded in place.
  std::string text_;
  std::vector<JsonValue> values_;
};

}  // namespace tfgraft::server
