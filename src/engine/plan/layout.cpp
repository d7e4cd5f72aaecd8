#include "engine/plan/layout.h"

#include <algorithm>

namespace tfgraft::native {

void refuse_index(int64_t index, int64_t length) {
  throw std::invalid_argument("Gather: index " + std::to_string(index) + " is not in [0, " + std::to_string(length) +
                              ")");
}

int64_t count_of(const Sizes& sizes) {
  constexpr int64_t kMostElements = int64_t{1} << 40;
  int64_t nonzero = 1;
  bool is_empty = false;
  for (const int64_t size : sizes) {
    require(size >= 0, "a size is negative");
    require(!__builtin_mul_overflow(nonzero, std::max<int64_t>(size, 1), &nonzero), "a tensor is too large");
    is_empty |= size == 0;
  }
  require(nonzero <= kMostElements || !is_empty, "a tensor is too large");
  if (nonzero > kMostElements) throw std::bad_alloc();
  return is_empty ? 0 : nonzero;
}

int axis_of(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "an axis is out of range");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Sizes joined(std::initializer_list<Sizes> parts) {
  Sizes all;
  for (const Sizes& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Sizes broadcast_sizes(const Sizes& a, const Sizes& b) {
  Sizes result = a.size() < b.size() ? b : a;
  const Sizes& shorter = a.size() < b.size() ? a : b;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[result.size() - shorter.size() + i];
    require(size == shorter[i] || size == 1 || shorter[i] == 1, "the shapes do not broadcast");
    if (size == 1) size = shorter[i];
  }
  return result;
}

Layout Layout::dense(Sizes sizes) {
  Sizes strides(sizes.size(), 1);
  for (int64_t axis = std::ssize(sizes) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * sizes[axis];
  return {std::move(sizes), std::move(strides)};
}

bool Layout::is_dense() const {
  int64_t stride = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (sizes[axis] != 1 && strides[axis] != stride) return false;
    stride *= sizes[axis];
  }
  return true;
}

Layout Layout::transposed(const Sizes& order) const {
  require(std::ssize(order) == rank(), "a permutation has the wrong length");
  Layout result{.start = start};
  std::vector<bool> taken(rank());
  for (const int64_t each : order) {
    const int axis = axis_of(each, rank());
    require(!taken[axis], "a permutation repeats an axis");
    taken[axis] = true;
    result.sizes.push_back(sizes[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

Layout Layout::sliced(int axis, int64_t begin, int64_t size, int64_t step) const {
  Layout result = *this;
  result.sizes[axis] = size;
  if (size > 0) result.start += begin * strides[axis];
  if (size > 1) result.strides[axis] *= step;
  return result;
}

Layout Layout::with_new_axis(int axis) const {
  Layout result = *this;
  result.sizes.insert(result.sizes.begin() + axis, 1);
  result.strides.insert(result.strides.begin() + axis, 1);
  return result;
}

Layout Layout::at(int axis, int64_t position) const {
  Layout result = sliced(axis, position, 1);
  result.sizes.erase(result.sizes.begin() + axis);
  result.strides.erase(result.strides.begin() + axis);
  return result;
}

Layout Layout::broadcast(const Sizes& to) const {
  require(sizes.size() <= to.size(), "the shapes do not broadcast");
  Layout result{to, Sizes(to.size()), start};
  const size_t added = to.size() - sizes.size();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    require(sizes[axis] == 1 || sizes[axis] == to[added + axis], "the shapes do not broadcast");
    if (sizes[axis] != 1) result.strides[added + axis] = strides[axis];
  }
  return result;
}

int64_t Layout::offset(int64_t position) const {
  int64_t total = start;
  for (int axis = rank() - 1; axis > 0; --axis) {
    total += position % sizes[axis] * strides[axis];
    position /= sizes[axis];
  }
  return sizes.empty() ? total : total + (position * strides.front());
}

void Layout::offsets(int64_t first, int64_t count, int64_t* out) const {
  const int64_t run = sizes.empty() ? 1 : sizes.back();
  const int64_t step = sizes.empty() ? 0 : strides.back();
  for (int64_t done = 0; done < count;) {
    const int64_t base = offset(first + done);
    const int64_t length = std::min(count - done, run - ((first + done) % run));
    for (int64_t i = 0; i < length; ++i) out[done + i] = base + (i * step);
    done += length;
  }
}

Sizes with_margins(Sizes sizes, const Sizes& margins) {
  require(margins.size() == 2 * sizes.size(), "the paddings do not fit the rank");
  require(std::ranges::all_of(margins, [](int64_t margin) { return margin >= 0 && margin <= kLargestSize; }),
          "a padding is negative or too large");
  for (size_t axis = 0; axis < sizes.size(); ++axis) sizes[axis] += margins[2 * axis] + margins[(2 * axis) + 1];
  count_of(sizes);
  return sizes;
}

Layout inside_of_margins(const Sizes& sizes, const Sizes& margins) {
  Layout inside = Layout::dense(with_margins(sizes, margins));
  for (int axis = 0; axis < inside.rank(); ++axis) inside = inside.sliced(axis, margins[2L * axis], sizes[axis]);
  return inside;
}

void merge_axes(std::vector<Layout>& layouts) {
  const Sizes sizes = layouts.front().sizes;
  size_t kept = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    const bool continues = kept > 0 && std::ranges::all_of(layouts, [&](const Layout& layout) {
                             return layout.strides[kept - 1] == layout.strides[axis] * sizes[axis];
                           });
    if (!continues) ++kept;
    for (Layout& layout : layouts) {
      layout.sizes[kept - 1] = continues ? layout.sizes[kept - 1] * sizes[axis] : sizes[axis];
      layout.strides[kept - 1] = layout.strides[axis];
    }
  }
  for (Layout& layout : layouts) {
    layout.sizes.resize(kept);
    layout.strides.resize(kept);
    if (kept == 0) layout = {{1}, {1}, layout.start};
  }
}

}  // namespace tfgraft::native
