#include "runtime/native/copying.h"

#include <algorithm>
#include <cstring>

#include "runtime/native/pool.h"
#include "runtime/native/window.h"

namespace tfgraft::native {
namespace {

struct Run {
  int64_t length;
  int64_t source_step;
  int64_t target_step;
};

template <class Element>
void copy_run(const Element* from, Element* to, Run run) {
  if (run.target_step == 1 && run.source_step == 1) {
    std::memcpy(to, from, run.length * sizeof(Element));
  } else if (run.target_step == 1 && run.source_step == 0) {
    std::fill_n(to, run.length, *from);
  } else {
    for (int64_t i = 0; i < run.length; ++i) to[i * run.target_step] = from[i * run.source_step];
  }
}

template <class Element>
Action copier(const Tensor& from, const Layout& source, const Tensor& to, const Layout& target) {
  const int last = source.rank() - 1;
  const Run run{source.sizes.back(), source.strides.back(), target.strides.back()};
  return [=, source = source.axes(0, last), target = target.axes(0, last)](const Frame& frame) {
    parallel_ranges(frame.threads, count_of(source.sizes), run.length * sizeof(Element),
                    [&](int64_t begin, int64_t end) {
                      constexpr int64_t kRunsAtOnce = 64;
                      std::array<int64_t, kRunsAtOnce> reads{};
                      std::array<int64_t, kRunsAtOnce> writes{};
                      for (int64_t first = begin; first < end; first += kRunsAtOnce) {
                        const int64_t count = std::min(kRunsAtOnce, end - first);
                        source.offsets(first, count, reads.data());
                        target.offsets(first, count, writes.data());
                        for (int64_t i = 0; i < count; ++i)
                          copy_run(frame.data<Element>(from) + reads[i], frame.data<Element>(to) + writes[i], run);
                      }
                    });
  };
}

}  // namespace

void add_copy(Planner& planner, const Tensor& from, Layout source, const Tensor& to, Layout target) {
  require(from.type == to.type && source.sizes == target.sizes, "the types or the shapes of the inputs differ");
  if (count_of(source.sizes) == 0) return;
  std::vector<Layout> both{std::move(source), std::move(target)};
  merge_axes(both);
  if (from.width() == 1) planner.add(copier<uint8_t>(from, both[0], to, both[1]));
  if (from.width() == 4) planner.add(copier<uint32_t>(from, both[0], to, both[1]));
  if (from.width() == 8) planner.add(copier<uint64_t>(from, both[0], to, both[1]));
}

Tensor gathered(Planner& planner, const Tensor& tensor, const Layout& layout) {
  if (count_of(layout.sizes) == tensor.count() && layout.is_dense()) return tensor.reshaped(layout.sizes);
  const Tensor result = planner.allocate(tensor.type, layout.sizes);
  add_copy(planner, tensor, layout, result, Layout::dense(layout.sizes));
  return result;
}

Tensor transposed(Planner& planner, const Tensor& tensor, const Sizes& order) {
  return gathered(planner, tensor, Layout::dense(tensor.sizes).transposed(order));
}

Tensor scalar_of_bytes(Planner& planner, Type type, uint8_t byte) {
  std::array<uint8_t, sizeof(int64_t)> bytes{};
  bytes.fill(byte);
  return planner.known(type, {}, bytes.data());
}

Layout inside_of_margins(const Sizes& sizes, const Sizes& margins, Sizes& whole) {
  require(margins.size() == 2 * sizes.size(), "the paddings do not fit the rank");
  require(std::ranges::all_of(margins, [](int64_t margin) { return margin >= 0 && margin <= kLargestSize; }),
          "a padding is negative or too large");
  whole = sizes;
  for (size_t axis = 0; axis < sizes.size(); ++axis) whole[axis] += margins[2 * axis] + margins[(2 * axis) + 1];
  count_of(whole);
  Layout inside = Layout::dense(whole);
  for (int axis = 0; axis < inside.rank(); ++axis) inside = inside.sliced(axis, margins[2L * axis], sizes[axis]);
  return inside;
}

/// Each element is written once: the margins of the first axis whole, then those of the second between them, and so on.
Tensor padded(Planner& planner, const Tensor& tensor, const Sizes& margins, const Tensor& filler) {
  require(filler.sizes.empty(), "the value to pad with is not a scalar");
  Sizes whole;
  const Layout inside = inside_of_margins(tensor.sizes, margins, whole);
  if (whole == tensor.sizes) return tensor;
  const Tensor result = planner.allocate(tensor.type, whole);
  Layout rest = Layout::dense(whole);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t before = margins[2L * axis];
    const int64_t end = before + tensor.sizes[axis];
    for (const Layout& margin : {rest.sliced(axis, 0, before), rest.sliced(axis, end, whole[axis] - end)})
      add_copy(planner, filler, Layout().broadcast(margin.sizes), result, margin);
    rest = rest.sliced(axis, before, tensor.sizes[axis]);
  }
  add_copy(planner, tensor, Layout::dense(tensor.sizes), result, inside);
  return result;
}

Tensor padded_with_byte(Planner& planner, const Tensor& tensor, const Sizes& margins, uint8_t byte) {
  Sizes whole;
  const Layout inside = inside_of_margins(tensor.sizes, margins, whole);
  const bool pads_images = (tensor.rank() == 3 || tensor.rank() == 4) && whole.front() == tensor.sizes.front() &&
                           whole.back() == tensor.sizes.back() && whole != tensor.sizes && tensor.count() > 0;
  if (!pads_images) return padded(planner, tensor, margins, scalar_of_bytes(planner, tensor.type, byte));

  // Each row is padding, or else some padding, a row of the image and more padding.
  const Tensor result = planner.allocate(tensor.type, whole);
  const WindowAxis down{
      .input = tensor.sizes[1], .window = 1, .stride = 1, .dilation = 1, .before = margins[2], .output = whole[1]};
  const int64_t copied = tensor.count() / (whole[0] * down.input);
  const int64_t copied_bytes = copied * tensor.width();
  const int64_t row_bytes = inside.strides[1] * tensor.width();
  const int64_t indent = (inside.start * tensor.width()) - (down.before * row_bytes);
  const auto pad_rows = [=](const Frame& frame, Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      uint8_t* const start = frame.data<uint8_t>(result) + (row * row_bytes);
      uint8_t* out = start;
      if (const int64_t y = (row % down.output) - down.before; y >= 0 && y < down.input) {
        const int64_t source_row = (row / down.output * down.input) + y;
        out = std::fill_n(out, indent, byte);
        out = std::copy_n(frame.data<uint8_t>(tensor) + (source_row * copied_bytes), copied_bytes, out);
      }
      std::fill(out, start + row_bytes, byte);
    }
  };
  planner.add({.result = result,
               .pieces = whole[0] * down.output,
               .sources = {{tensor.buffer, reads_rows_under(down, copied)}},
               .run = pad_rows});
  return result;
}

}  // namespace tfgraft::native
