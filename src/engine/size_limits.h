// A small request can ask for a huge result: a header that claims a vast picture, or a cross of long lists.
#pragma once

#include <algorithm>
#include <string>

#include "program/errors.h"
#include "program/sizes.h"

namespace tfgraft::native {

struct Limit {
  int64_t most;
  const char* what;

  /// Throws CodedError if the count is over the limit.
  void check(int64_t count) const {
    if (count > most) refuse();
  }
  /// Checks the product, even if it would overflow, and returns it.
  int64_t product(int64_t a, int64_t b) const {
    int64_t result = 0;
    if (__builtin_mul_overflow(a, b, &result) || result > most) refuse();
    return result;
  }
  [[noreturn]] void refuse() const {
    throw CodedError(Code::ResourceExhausted, "the native engine takes at most " + std::to_string(most) + " " + what);
  }
};

constexpr Limit kValuesLimit{int64_t{1} << 27, "values in one tensor that is parsed, split or crossed"};
constexpr Limit kTextLimit{int64_t{1} << 30, "bytes of text from one op"};
constexpr Limit kCallTextLimit{int64_t{1} << 31, "bytes of text in one call"};
constexpr Limit kPixelsLimit{int64_t{1} << 27, "pixels in a picture"};
constexpr Limit kTransformLimit{int64_t{1} << 24, "points in a Fourier transform"};
constexpr Limit kRequestedLimit{int64_t{1} << 28, "elements in a tensor whose sizes are values in the request"};

/// Returns sizes that came from the values of an input, as a segment id or a dense shape does. A size of 0 excuses no
/// other, since a loop may still walk along that one.
inline Sizes requested(Sizes sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) {
    require(size >= 0, "a size is negative");
    count = kRequestedLimit.product(count, std::max<int64_t>(size, 1));
  }
  return sizes;
}

}  // namespace tfgraft::native
