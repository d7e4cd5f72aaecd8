// Reads a serialised tf.train.Example. It takes and refuses the bytes that TensorFlow's own parser does, which is not
// protobuf's: a message may claim more bytes than are left, and a list is either packed or not, but never both.
#pragma once

#include <algorithm>

#include "program/sizes.h"
#include "program/type.h"

namespace tfgraft::native {

/// A cursor in protobuf's wire format. Each method throws std::invalid_argument if the bytes are malformed.
class WireReader {
 public:
  /// The tag of a field that holds bytes or a message.
  static constexpr uint8_t delimited(int field) { return (field << 3) | 2; }
  static void expect(bool condition) { require(condition, "could not parse an input as a tf.train.Example"); }

  explicit WireReader(std::string_view bytes) : next_(bytes.data()), end_(bytes.data() + bytes.size()) {}

  bool is_done() const { return next_ == end_; }
  size_t bytes_left() const { return end_ - next_; }

  /// Passes the tag if it comes next.
  bool accept(uint8_t tag) {
    if (is_done() || static_cast<uint8_t>(*next_) != tag) return false;
    ++next_;
    return true;
  }

  uint64_t varint() {
    if (!is_done() && static_cast<int8_t>(*next_) >= 0) return static_cast<uint8_t>(*next_++);
    return long_varint();
  }
  uint32_t length() { return static_cast<uint32_t>(varint()); }

  std::string_view take(size_t count) {
    expect(count <= bytes_left());
    next_ += count;
    return {next_ - count, count};
  }
  std::string_view bytes() { return take(length()); }
  WireReader message() {
    const size_t claimed = length();
    return WireReader(take(std::min(claimed, bytes_left())));
  }

  void skip_field();

 private:
  uint64_t long_varint();

  const char* next_;
  const char* end_;
};

/// Calls `visit(key, feature)` for each entry of the Example's map, in the order of the bytes.
void for_each_feature(std::string_view example, const auto& visit) {
  constexpr uint8_t kFirst = WireReader::delimited(1);
  for (WireReader outer(example); !outer.is_done();) {
    if (!outer.accept(kFirst)) {
      outer.skip_field();
      continue;
    }
    for (WireReader features = outer.message(); !features.is_done();) {
      WireReader::expect(features.accept(kFirst));
      WireReader entry = features.message();
      std::string_view key;
      std::string_view feature;
      for (int field = 0; field < 2; ++field) {
        const uint32_t tag = entry.length();
        WireReader::expect(tag == kFirst || tag == WireReader::delimited(2));
        (tag == kFirst ? key : feature) = entry.bytes();
      }
      WireReader::expect(entry.is_done());
      visit(key, feature);
    }
  }
}

/// String, Float32 or Int64, for a Feature that is not empty.
Type type_of_feature(std::string_view feature);

/// Returns how many values the Feature holds, and writes up to `room` of them, as elements of its type. Strings point
/// into the Feature.
int64_t read_feature(std::string_view feature, char* out, int64_t room);

}  // namespace tfgraft::native
