// The compiler's tensors as the engine takes and gives them.
#pragma once

#include "program/type.h"
#include "runtime/buffer.h"
#include "tfgraft/ir/tensor.h"

namespace tfgraft {

class EngineInputs {
 public:
  explicit EngineInputs(std::vector<Tensor> tensors) : tensors_(std::move(tensors)) {
    for (const Tensor& tensor : tensors_)
      buffers_.push_back(
          {tensor.dims(), const_cast<char*>(tensor.is_plain() ? tensor.bytes().data() : texts_of(tensor))});
  }
  EngineInputs(const EngineInputs&) = delete;
  EngineInputs& operator=(const EngineInputs&) = delete;

  const std::vector<runtime::Buffer>& buffers() const { return buffers_; }

 private:
  const char* texts_of(const Tensor& strings) {
    std::vector<native::Text>& texts = texts_.emplace_back();
    for (int64_t i = 0; i < strings.size(); ++i) texts.push_back(native::Text::of(strings.string_at(i)));
    return reinterpret_cast<const char*>(texts.data());
  }

  std::vector<Tensor> tensors_;
  std::vector<std::vector<native::Text>> texts_;
  std::vector<runtime::Buffer> buffers_;
};

class EngineOutputs {
 public:
  explicit EngineOutputs(size_t count) : outputs_(count) {}

  char* allocate(size_t output, native::Type type, const Ints& sizes) {
    outputs_[output] = {type, sizes, std::string(runtime::element_count(sizes) * width_of(type), '\0')};
    return outputs_[output].bytes.data();
  }

  /// Strings are copied, so call this while the call's scope lasts.
  Tensor take(size_t output) {
    auto& [type, sizes, bytes] = outputs_[output];
    if (type != native::Type::String)
      return Tensor::from_bytes(static_cast<DType>(dtype_of(type)), sizes, std::move(bytes));
    std::vector<std::string> strings;
    for (const native::Text& text :
         std::span(reinterpret_cast<native::Text*>(bytes.data()), runtime::element_count(sizes)))
      strings.emplace_back(text.view());
    return Tensor::from_strings(sizes, std::move(strings));
  }

 private:
  struct Output {
    native::Type type;
    Ints sizes;
    std::string bytes;
  };
  std::vector<Output> outputs_;
};

}  // namespace tfgraft
