// Between UTF-8 and code points.

#include "engine/host/readers/reader_ops.h"
#include "engine/host/readers/texts.h"
#include "engine/host/readers/utf8.h"
#include "engine/host/rows.h"
#include "engine/size_limits.h"

namespace tfgraft::native {
namespace {

/// A surrogate is none.
bool is_character(int64_t code) { return code >= 0 && code <= kLastCodePoint && (code < 0xD800 || code > 0xDFFF); }

struct Replacement {
  Replacement(const Attributes& attributes, std::string_view encoding_attr)
      : is_strict(attributes.text("errors") == "strict"), code(attributes.integer("replacement_char")) {
    const std::string& encoding = attributes.text(encoding_attr);
    require(encoding == "UTF-8" || encoding == "utf-8" || encoding == "UTF8" || encoding == "utf8",
            "the native engine has no encoding but UTF-8");
    require(is_strict || attributes.text("errors") == "replace", "the native engine does not ignore malformed text");
    require(is_character(code), "its replacement is not a character");
  }

  int32_t get() const {
    require(!is_strict, "a text has something that is not a Unicode character");
    return static_cast<int32_t>(code);
  }

  bool is_strict;
  int64_t code;
};

HostKernel prepare_unicode_decode(const HostNode& node) {
  require(!node.attributes.flag("replace_control_characters"), "the native engine does not replace control characters");
  return [replacement = Replacement(node.attributes, "input_encoding"), splits_type = node.attributes.type("Tsplits"),
          gives_offsets = node.op == "UnicodeDecodeWithOffsets"](HostCall& call) {
    const std::span<const Text> texts = call.input(0).elements<Text>();
    kValuesLimit.product(std::ssize(texts), mean_length(texts));
    Sizes splits = {0};
    std::vector<int32_t> codes;
    Sizes offsets;
    for (const Text text : texts) {
      for (size_t at = 0; at < text.size;) {
        const Utf8Character character = first_character_of(text.view().substr(at));
        codes.push_back(character.code == kNoCodePoint ? replacement.get() : character.code);
        if (gives_offsets) offsets.push_back(static_cast<int64_t>(at));
        at += character.length;
      }
      splits.push_back(std::ssize(codes));
    }
    HostTensors outputs = {index_vector(splits_type, splits), HostTensor::of({splits.back()}, codes)};
    if (gives_offsets) outputs.push_back(index_vector(Type::Int64, offsets));
    return outputs;
  };
}

HostKernel prepare_unicode_encode(const HostNode& node) {
  return [replacement = Replacement(node.attributes, "output_encoding")](HostCall& call) -> HostTensors {
    require(call.input(0).rank() == 1, "the code points to encode are not a vector");
    const std::span<const int32_t> codes = call.input(0).elements<int32_t>();
    const Sizes splits = checked_splits(call.input(1), std::ssize(codes));
    TextWriter writer;
    for (size_t row = 0; row + 1 < splits.size(); ++row) {
      for (int64_t i = splits[row]; i < splits[row + 1]; ++i)
        writer.append(utf8_of(is_character(codes[i]) ? codes[i] : replacement.get()));
      writer.end_string();
    }
    return {writer.finish(call.scope, {writer.count()})};
  };
}

}  // namespace

std::vector<HostOp> unicode_ops() {
  return {
      {"UnicodeDecode UnicodeDecodeWithOffsets", prepare_unicode_decode,
       [](const HostNode&, int output) { return output > 0; }},
      {"UnicodeEncode", prepare_unicode_encode},
  };
}

}  // namespace tfgraft::native
