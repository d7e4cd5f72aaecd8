#include "tfgraft/ir/shape.h"

#include <algorithm>

namespace tfgraft {

std::optional<int64_t> checked_product(std::span<const int64_t> sizes) {
  // Leaves room to multiply by an element's width and to add a few such sizes.
  constexpr int64_t kLargest = int64_t{1} << 56;
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    empty |= size == 0;
    if (size < 0 || __builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product) || product > kLargest) {
      return std::nullopt;
    }
  }
  return empty ? 0 : product;
}

bool Shape::admits(std::span<const int64_t> sizes) const {
  return !dims || std::ranges::equal(*dims, sizes, [](int64_t own, int64_t size) { return own < 0 || own == size; });
}

std::string to_string(const Shape& shape) {
  if (!shape.dims) return "[*]";
  std::string text = "[";
  for (const int64_t size : *shape.dims) {
    if (text.size() > 1) text += ',';
    text += size < 0 ? "?" : std::to_string(size);
  }
  return text + ']';
}

}  // namespace tfgraft
