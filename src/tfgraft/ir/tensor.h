#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tfgraft/ir/dtype.h"
#include "tfgraft/ir/shape.h"

namespace tfgraft {

/// An immutable value. Copies share their elements, which are read or expanded only when first asked for.
class Tensor {
 public:
  /// No tensor at all; tests as false.
  Tensor() = default;

  /// `bytes` may hold fewer elements than the shape: the last one repeats, or zero if there is none.
  static Tensor from_bytes(DType dtype, Ints dims, std::string bytes);
  static Tensor from_strings(Ints dims, std::vector<std::string> strings);
  static Tensor lazy(DType dtype, Ints dims, std::function<std::string()> load);
  /// A value we carry but cannot read, such as a variant. `encoding` belongs to whoever made it.
  static Tensor opaque(DType dtype, Ints dims, std::string encoding);
  /// Converts each number as a C++ cast would. For real, integer and boolean types.
  static Tensor from_doubles(DType dtype, Ints dims, std::span<const double> numbers);
  static Tensor from_ints(DType dtype, Ints dims, std::span<const int64_t> numbers);
  static Tensor scalar(DType dtype, double number) { return from_doubles(dtype, {}, {&number, 1}); }
  static Tensor vector(DType dtype, const Ints& numbers) { return from_ints(dtype, {std::ssize(numbers)}, numbers); }

  /// `fill` receives a span of T to write every element of.
  template <class T, class Fill>
  static Tensor build(Ints dims, Fill&& fill) {
    const auto count = static_cast<size_t>(checked_product(dims).value());
    std::string bytes(count * sizeof(T), '\0');
    fill(std::span<T>(reinterpret_cast<T*>(bytes.data()), count));
    return from_bytes(dtype_of<T>(), std::move(dims), std::move(bytes));
  }

  explicit operator bool() const { return header_ != nullptr; }
  DType dtype() const { return header_->dtype; }
  const Ints& dims() const { return header_->dims; }
  int rank() const { return static_cast<int>(dims().size()); }
  int64_t size() const { return header_->size; }
  int64_t dense_bytes() const { return size() * static_cast<int64_t>(byte_width(dtype())); }

  bool is_opaque() const;
  /// Whether bytes() and as() may be called: not strings, and not opaque.
  bool is_plain() const { return byte_width(dtype()) > 0 && !is_opaque(); }
  /// Whether doubles() and ints() may be called.
  bool is_real() const;

  std::string_view bytes() const;
  template <class T>
  std::span<const T> as() const {
    return {reinterpret_cast<const T*>(bytes().data()), static_cast<size_t>(size())};
  }
  std::vector<double> doubles() const;
  Ints ints() const;

  /// The elements as they were given, before any repetition; the encoding of an opaque value.
  std::string_view stored() const;
  const std::vector<std::string>& stored_strings() const;
  /// About what the value takes in a file. Does not read a lazy value.
  int64_t stored_size() const;
  std::string_view string_at(int64_t index) const;
  /// Frees the elements of a lazy value, which are read again if asked for. Views of them end here.
  void unload() const;
  /// The one element that fills the tensor, as a scalar; nothing if elements differ or there are none.
  Tensor uniform() const;

  Tensor reshaped(Ints dims) const;

  /// Bit equality: -0 differs from 0, and a NaN equals itself.
  bool operator==(const Tensor& other) const;
  /// Looks at a bounded number of elements.
  size_t hash() const;

 private:
  class Expansion;
  struct Elements;
  struct Header {
    DType dtype;
    Ints dims;
    int64_t size;
    std::shared_ptr<Elements> elements;
  };
  Tensor(DType dtype, Ints dims, std::shared_ptr<Elements> elements);
  std::string_view element(int64_t index) const;

  std::shared_ptr<const Header> header_;
};

struct TensorHash {
  size_t operator()(const Tensor& tensor) const { return tensor.hash(); }
};

}  // namespace tfgraft
