#include "engine/host/readers/example_format.h"

#include <cstring>
#include <protozero/types.hpp>
#include <protozero/varint.hpp>

namespace tfgraft::native {
namespace {

// The tags of the values in a list. Packed numbers and strings have the same one.
constexpr uint8_t kDelimitedValue = WireReader::delimited(1);
constexpr uint8_t kVarintValue = 1 << 3;
constexpr uint8_t kFixed32Value = (1 << 3) | 5;

int64_t read_strings(WireReader list, Text* out, int64_t room) {
  int64_t count = 0;
  for (; !list.is_done(); ++count) {
    WireReader::expect(list.accept(kDelimitedValue));
    const std::string_view value = list.bytes();
    if (count < room) out[count] = Text::of(value);
  }
  return count;
}

int64_t read_floats(WireReader list, char* out, int64_t room) {
  int64_t count = 0;
  if (list.accept(kDelimitedValue)) {
    count = list.length() / sizeof(float);
    list.take(count * sizeof(float)).copy(out, room * sizeof(float));
    return count;
  }
  for (; !list.is_done(); ++count) {
    WireReader::expect(list.accept(kFixed32Value));
    const std::string_view value = list.take(sizeof(float));
    if (count < room) std::memcpy(out + (count * sizeof(float)), value.data(), sizeof(float));
  }
  return count;
}

int64_t read_integers(WireReader list, int64_t* out, int64_t room) {
  const bool is_packed = list.accept(kDelimitedValue);
  if (is_packed) list = list.message();
  int64_t count = 0;
  for (; !list.is_done(); ++count) {
    WireReader::expect(is_packed || list.accept(kVarintValue));
    const uint64_t value = list.varint();
    if (count < room) out[count] = static_cast<int64_t>(value);
  }
  return count;
}

}  // namespace

uint64_t WireReader::long_varint() {
  try {
    return protozero::decode_varint(&next_, end_);
  } catch (const protozero::exception&) {
    expect(false);
    return 0;
  }
}

void WireReader::skip_field() {
  switch (static_cast<protozero::pbf_wire_type>(varint() & 7)) {
    case protozero::pbf_wire_type::varint: varint(); break;
    case protozero::pbf_wire_type::fixed64: take(sizeof(uint64_t)); break;
    case protozero::pbf_wire_type::length_delimited: message(); break;
    case protozero::pbf_wire_type::fixed32: take(sizeof(uint32_t)); break;
    default: expect(false);
  }
}

Type type_of_feature(std::string_view feature) {
  switch (feature.front()) {
    case WireReader::delimited(1): return Type::String;
    case WireReader::delimited(2): return Type::Float32;
    case WireReader::delimited(3): return Type::Int64;
    default: throw std::invalid_argument("a feature of an Example is not a list of bytes, floats or integers");
  }
}

int64_t read_feature(std::string_view feature, char* out, int64_t room) {
  if (feature.empty()) return 0;
  const WireReader list = WireReader(feature.substr(1)).message();
  switch (type_of_feature(feature)) {
    case Type::String: return read_strings(list, reinterpret_cast<Text*>(out), room);
    case Type::Float32: return read_floats(list, out, room);
    default: return read_integers(list, reinterpret_cast<int64_t*>(out), room);
  }
}

}  // namespace tfgraft::native
