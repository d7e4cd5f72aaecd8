#include "engine/host/readers/texts.h"

#include "engine/size_limits.h"

namespace tfgraft::native {

std::string_view only_text(const HostTensor& tensor) {
  require(tensor.rank() == 0, "an input that must be one string is not a scalar");
  return tensor.scalar<Text>().view();
}

std::string_view without_leading_spaces(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  return text;
}

std::string_view stripped(std::string_view text) {
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return without_leading_spaces(text);
}

int64_t mean_length(std::span<const Text> texts) {
  int64_t bytes = 0;
  for (const Text text : texts) bytes += static_cast<int64_t>(text.size);
  return texts.empty() ? 0 : divide_up(bytes, std::ssize(texts));
}

void TextWriter::append(std::string_view bytes) {
  kTextLimit.check(std::ssize(bytes_) + std::ssize(bytes));
  bytes_ += bytes;
}

HostTensor TextWriter::finish(CallScope& scope, Sizes sizes) const {
  HostTensor result = HostTensor::allocate(Type::String, std::move(sizes));
  require_well_formed(result.count() == count());
  const char* kept = scope.keep(bytes_).data;
  Text* out = result.elements<Text>().data();
  for (size_t start = 0; const size_t end : ends_) {
    *out++ = {kept + start, end - start};
    start = end;
  }
  return result;
}

HostTensor rewrite_texts(const HostTensor& texts, CallScope& scope,
                         const std::function<void(std::string_view, TextWriter&)>& write) {
  TextWriter writer;
  for (const Text text : texts.elements<Text>()) {
    write(text.view(), writer);
    writer.end_string();
  }
  return writer.finish(scope, texts.sizes);
}

}  // namespace tfgraft::native
