// Ops that compare, trim, cut and join strings. A result that is part of an input shares its bytes.

#include "engine/host/broadcasting.h"
#include "engine/host/readers/reader_ops.h"
#include "engine/host/readers/texts.h"

namespace tfgraft::native {
namespace {

void require_strings(const HostNode& node) {
  require(node.attributes.type("T") == Type::String, "the native engine does not have the op for this type");
}

bool can_broadcast(const Sizes& a, const Sizes& b) {
  const auto fit = [](int64_t x, int64_t y) { return x == y || x == 1 || y == 1; };
  const auto shared = static_cast<int64_t>(std::min(a.size(), b.size()));
  return std::equal(a.rbegin(), a.rbegin() + shared, b.rbegin(), fit);
}

HostKernel prepare_string_equality(const HostNode& node) {
  require_strings(node);
  const bool if_equal = node.op == "Equal";
  const bool takes_any_shapes = !node.attributes.flag("incompatible_shape_error");
  return [=](HostCall& call) -> HostTensors {
    if (takes_any_shapes && !can_broadcast(call.input(0).sizes, call.input(1).sizes))
      return {HostTensor::of<bool>({}, {!if_equal})};
    return {map_pairs<Text>(call.input(0), call.input(1), call.threads,
                            [=](Text a, Text b) { return (a.view() == b.view()) == if_equal; })};
  };
}

HostKernel prepare_change_of_case(const HostNode& node) {
  require(node.attributes.text("encoding").empty(), "the native engine changes the case of ASCII only");
  const char from = node.op == "StringLower" ? 'A' : 'a';
  return [from](HostCall& call) -> HostTensors {
    constexpr char kCaseBit = 'a' ^ 'A';
    const auto changed = [from](char byte) -> char {
      return byte >= from && byte < from + 26 ? byte ^ kCaseBit : byte;
    };
    const HostTensor& texts = call.input(0);
    const HostTensor result =
        rewrite_texts(texts, call.scope, [](std::string_view text, TextWriter& writer) { writer.append(text); });
    // The bytes are the fresh copies made above.
    for (const Text text : result.elements<Text>())
      std::ranges::transform(text.view(), const_cast<char*>(text.data), changed);
    return {result};
  };
}

HostTensors strip_strings(HostCall& call) {
  return {map_elements<Text>(call.input(0), call.threads, [](Text text) { return Text::of(stripped(text.view())); })};
}

bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

bool counts_characters(const HostNode& node) { return node.attributes.text("unit") == "UTF8_CHAR"; }

HostKernel prepare_string_length(const HostNode& node) {
  return [in_characters = counts_characters(node)](HostCall& call) -> HostTensors {
    return {map_elements<Text>(call.input(0), call.threads, [=](Text text) {
      return static_cast<int32_t>(text.size -
                                  (in_characters ? std::ranges::count_if(text.view(), continues_character) : 0));
    })};
  };
}

/// The byte that lies so many characters after `start`, or before it if `count` is negative. Nothing if the text ends
/// first.
std::optional<size_t> move_by_characters(std::string_view text, size_t start, int64_t count) {
  size_t at = start;
  for (; count > 0 && at < text.size(); --count) {
    ++at;
    while (at < text.size() && continues_character(text[at])) ++at;
  }
  for (; count < 0 && at > 0; ++count) {
    --at;
    while (at > 0 && continues_character(text[at])) --at;
  }
  return count == 0 ? std::optional(at) : std::nullopt;
}

constexpr const char* kSubstringComplaint = "the position of a substring is out of range";

/// A negative length takes the rest.
std::string_view substring_in_bytes(std::string_view text, int64_t position, int64_t length) {
  if (position < 0) position += std::ssize(text);
  require(position >= 0 && position <= std::ssize(text), kSubstringComplaint);
  return text.substr(position, length);
}

/// A negative length takes nothing, if it reaches no further back than the text does.
std::string_view substring_in_characters(std::string_view text, int64_t position, int64_t length) {
  const std::optional<size_t> start = move_by_characters(text, position < 0 ? text.size() : 0, position);
  require(start && (position >= 0 || length >= 0 || move_by_characters(text, *start, length)), kSubstringComplaint);
  return text.substr(*start,
                     move_by_characters(text, *start, std::max<int64_t>(length, 0)).value_or(text.size()) - *start);
}

HostKernel prepare_substr(const HostNode& node) {
  const auto cut = counts_characters(node) ? substring_in_characters : substring_in_bytes;
  return [cut](HostCall& call) -> HostTensors {
    const HostTensor& texts = call.input(0);
    const Sizes& sizes = call.input(1).sizes;
    const Sizes positions = call.input(1).ints();
    const Sizes lengths = call.input(2).ints();
    require(sizes == call.input(2).sizes, "the positions and lengths of substrings do not match");
    const Broadcast broadcast({texts.sizes, sizes});
    if (!sizes.empty() && sizes != texts.sizes && broadcast.sizes().size() > 2)
      throw CodedError(Code::Unimplemented, "Substr broadcasts at most two dimensions");
    const Text* in = texts.elements<Text>().data();
    const HostTensor result = HostTensor::allocate(Type::String, broadcast.sizes());
    Text* out = result.elements<Text>().data();
    broadcast.for_each_run(call.threads, 2 * sizeof(Text), [&](const Broadcast::Run& run) {
      for (int64_t i = 0; i < run.count; ++i) {
        const int64_t span = run.starts[1] + (i * run.steps[1]);
        out[run.first + i] =
            Text::of(cut(in[run.starts[0] + (i * run.steps[0])].view(), positions[span], lengths[span]));
      }
    });
    return {result};
  };
}

HostKernel prepare_string_join(const HostNode& node) {
  return [separator = node.attributes.text("separator")](HostCall& call) -> HostTensors {
    Sizes sizes;
    std::vector<std::span<const Text>> parts;
    for (const HostTensor& input : call.inputs) {
      if (sizes.empty()) sizes = input.sizes;
      require(input.rank() == 0 || input.sizes == sizes, "the strings to join differ in shape");
      parts.emplace_back(input.elements<Text>());
    }
    TextWriter writer;
    for (int64_t i = 0, count = count_of(sizes); i < count; ++i) {
      for (size_t part = 0; part < parts.size(); ++part) {
        if (part > 0) writer.append(separator);
        writer.append(parts[part][parts[part].size() == 1 ? 0 : i].view());
      }
      writer.end_string();
    }
    return {writer.finish(call.scope, sizes)};
  };
}

HostTensor join_along(const HostTensor& texts, const Sizes& axes, std::string_view separator, bool keeps_axes,
                      CallScope& scope) {
  // The first axis that is listed changes fastest within a result.
  Sizes joined_axes;
  for (const int64_t listed : axes) {
    const int axis = axis_of(listed, texts.rank());
    require(std::ranges::count(joined_axes, axis) == 0, "an axis to join along is listed twice");
    joined_axes.insert(joined_axes.begin(), axis);
  }
  Sizes kept_axes;
  Sizes sizes;
  for (int axis = 0; axis < texts.rank(); ++axis) {
    const bool is_kept = std::ranges::count(joined_axes, axis) == 0;
    if (is_kept) kept_axes.push_back(axis);
    if (is_kept || keeps_axes) sizes.push_back(is_kept ? texts.sizes[axis] : 1);
  }
  if (texts.count() == 0) return HostTensor::zeros(Type::String, sizes);

  const Layout walk = Layout::dense(texts.sizes).transposed(joined({kept_axes, joined_axes}));
  const int64_t parts = texts.count() / count_of(sizes);
  const std::span<const Text> all = texts.elements<Text>();
  TextWriter writer;
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    writer.append(all[walk.offset(i)].view());
    if ((i + 1) % parts == 0) {
      writer.end_string();
    } else {
      writer.append(separator);
    }
  }
  return writer.finish(scope, sizes);
}

HostKernel prepare_reduce_join(const HostNode& node) {
  return [separator = node.attributes.text("separator"),
          keeps_axes = node.attributes.flag("keep_dims")](HostCall& call) -> HostTensors {
    return {join_along(call.input(0), call.input(1).ints(), separator, keeps_axes, call.scope)};
  };
}

}  // namespace

std::vector<HostOp> string_ops() {
  return {
      {"Equal NotEqual", prepare_string_equality},
      {"StringLower StringUpper", prepare_change_of_case},
      {"StringStrip", as_it_is<strip_strings>},
      {"StringLength", prepare_string_length},
      {"Substr", prepare_substr},
      {"StringJoin", prepare_string_join},
      {"ReduceJoin", prepare_reduce_join},
  };
}

}  // namespace tfgraft::native
