#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tfgraft {

using Ints = std::vector<int64_t>;

/// The product of sizes, or nothing if one is negative or the product is absurdly large.
std::optional<int64_t> checked_product(std::span<const int64_t> sizes);

/// A shape as a file declares it: the rank may be unknown, and -1 is a free dimension.
struct Shape {
  std::optional<Ints> dims;

  bool is_fixed() const { return dims && checked_product(*dims); }
  /// Whether a tensor of these sizes fits.
  bool admits(std::span<const int64_t> sizes) const;
  bool operator==(const Shape&) const = default;
};

/// "[?,3]", or "[*]" for an unknown rank.
std::string to_string(const Shape& shape);

}  // namespace tfgraft
