// Arithmetic on sizes and strides.
#pragma once

#include <string>
#include <utility>

#include "program/sizes.h"

namespace tfgraft::native {

[[noreturn]] void refuse_index(int64_t index, int64_t length);
/// For a lookup in a table of this length.
inline void require_index(int64_t index, int64_t length) {
  if (index < 0 || index >= length) refuse_index(index, length);
}

/// No size, stride or padding is larger, so sums and products of a few of them cannot overflow.
constexpr int64_t kLargestSize = INT32_MAX;

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// Throws std::invalid_argument if a size is negative or the count overflows, and std::bad_alloc if no machine could
/// hold so many.
int64_t count_of(const Sizes& sizes);
/// Maps a possibly negative axis into [0, rank).
int axis_of(int64_t axis, int64_t rank);
/// The sizes of axes [begin, end).
inline Sizes part_of(const Sizes& sizes, int64_t begin, int64_t end) {
  return {sizes.begin() + begin, sizes.begin() + end};
}
Sizes joined(std::initializer_list<Sizes> parts);
Sizes broadcast_sizes(const Sizes& a, const Sizes& b);

/// A way to walk through a buffer. Strides count elements, and may be 0 or negative.
struct Layout {
  Sizes sizes;
  Sizes strides;
  int64_t start = 0;

  static Layout dense(Sizes sizes);
  auto operator<=>(const Layout&) const = default;

  int rank() const { return static_cast<int>(sizes.size()); }
  int64_t count() const { return count_of(sizes); }
  /// Whether the elements follow each other from `start` on, with no gaps.
  bool is_dense() const;
  /// Axes [begin, end), from the same start.
  Layout axes(int begin, int end) const { return {part_of(sizes, begin, end), part_of(strides, begin, end), start}; }
  Layout transposed(const Sizes& order) const;
  Layout sliced(int axis, int64_t begin, int64_t size, int64_t step = 1) const;
  /// With one more axis, of size 1.
  Layout with_new_axis(int axis) const;
  /// Only this position of the axis, which is then gone.
  Layout at(int axis, int64_t position) const;
  /// Repeats the elements to these sizes, which are lined up from the right.
  Layout broadcast(const Sizes& to) const;

  /// Of the element at this position in the walk.
  int64_t offset(int64_t position) const;
  void offsets(int64_t first, int64_t count, int64_t* out) const;
};

/// The sizes with so many elements before and after each axis. Throws std::invalid_argument if the margins are not
/// valid.
Sizes with_margins(Sizes sizes, const Sizes& margins);
/// The walk through a dense tensor of those sizes that leaves the margins out.
Layout inside_of_margins(const Sizes& sizes, const Sizes& margins);

/// Gives layouts of equal sizes as few axes as they can all have, and at least one. [2,3,4] with strides [12,4,1] and
/// [0,4,1] becomes [2,12], with [12,1] and [0,1].
void merge_axes(std::vector<Layout>& layouts);

}  // namespace tfgraft::native
