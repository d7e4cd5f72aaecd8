#include "engine/cpu/movement/copying.h"

#include <algorithm>
#include <cstring>

#include "engine/cpu/convolution/rows_under.h"
#include "engine/cpu/launching.h"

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
Action copier(const View& from, const Layout& source, const View& to, const Layout& target) {
  const int last = source.rank() - 1;
  const Run run{source.sizes.back(), source.strides.back(), target.strides.back()};
  return [=, source = source.axes(0, last), target = target.axes(0, last)](const Context& context) {
    parallel_ranges(
        context.threads, count_of(source.sizes), run.length * sizeof(Element), [&](int64_t begin, int64_t end) {
          constexpr int64_t kRunsAtOnce = 64;
          std::array<int64_t, kRunsAtOnce> reads{};
          std::array<int64_t, kRunsAtOnce> writes{};
          for (int64_t first = begin; first < end; first += kRunsAtOnce) {
            const int64_t count = std::min(kRunsAtOnce, end - first);
            source.offsets(first, count, reads.data());
            target.offsets(first, count, writes.data());
            for (int64_t i = 0; i < count; ++i)
              copy_run(context.origin<Element>(from) + reads[i], context.origin<Element>(to) + writes[i], run);
          }
        });
  };
}

/// Each element is written once: the margins of the first axis whole, then those of the second between them, and so on.
void pad_by_copies(Builder& builder, const View& x, const View& filler, const View& result, const Sizes& margins) {
  Layout rest = Layout::dense(result.sizes);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t before = margins[2L * axis];
    const int64_t end = before + x.sizes[axis];
    for (const Layout& margin : {rest.sliced(axis, 0, before), rest.sliced(axis, end, result.sizes[axis] - end)})
      add_copy(builder, filler.with(filler.broadcast(margin.sizes)), result.with(margin));
    rest = rest.sliced(axis, before, x.sizes[axis]);
  }
  add_copy(builder, x, result.with(rest));
}

/// Padding only the rows and columns of images can be a stage of a chain.
void pad_with_byte(Builder& builder, const View& tensor, uint8_t byte, const View& result, const Sizes& margins) {
  const Sizes& whole = result.sizes;
  const bool pads_images = (tensor.rank() == 3 || tensor.rank() == 4) && whole.front() == tensor.sizes.front() &&
                           whole.back() == tensor.sizes.back() && tensor.count() > 0;
  if (!pads_images) return pad_by_copies(builder, tensor, builder.scalar_of_bytes(tensor.type, byte), result, margins);

  // Each row is padding, or else some padding, a row of the image and more padding.
  const Layout inside = inside_of_margins(tensor.sizes, margins);
  const WindowAxis down{
      .input = tensor.sizes[1], .window = 1, .stride = 1, .dilation = 1, .before = margins[2], .output = whole[1]};
  const int64_t copied = tensor.count() / (whole[0] * down.input);
  const int64_t copied_bytes = copied * tensor.width();
  const int64_t row_bytes = inside.strides[1] * tensor.width();
  const int64_t indent = (inside.start * tensor.width()) - (down.before * row_bytes);
  const auto pad_rows = [=](const Context& context, Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      uint8_t* const start = context.data<uint8_t>(result) + (row * row_bytes);
      uint8_t* out = start;
      if (const int64_t y = (row % down.output) - down.before; y >= 0 && y < down.input) {
        const int64_t source_row = (row / down.output * down.input) + y;
        out = std::fill_n(out, indent, byte);
        out = std::copy_n(context.data<uint8_t>(tensor) + (source_row * copied_bytes), copied_bytes, out);
      }
      std::fill(out, start + row_bytes, byte);
    }
  };
  builder.add({.result = result,
               .pieces = whole[0] * down.output,
               .sources = {{tensor.buffer, reads_rows_under(down, copied)}},
               .run = pad_rows});
}

}  // namespace

void add_copy(Builder& builder, const View& from, const View& to) {
  if (to.count() == 0) return;
  std::vector<Layout> both{from, to};
  merge_axes(both);
  if (from.width() == 1) builder.add(copier<uint8_t>(from, both[0], to, both[1]));
  if (from.width() == 2) builder.add(copier<uint16_t>(from, both[0], to, both[1]));
  if (from.width() == sizeof(Text)) builder.add(copier<Text>(from, both[0], to, both[1]));
  if (from.width() == 4) builder.add(copier<uint32_t>(from, both[0], to, both[1]));
  if (from.width() == 8) builder.add(copier<uint64_t>(from, both[0], to, both[1]));
}

View dense_copy(Builder& builder, const View& view) {
  if (view.is_dense()) return view.reshaped(view.sizes);
  const View copy = builder.allocate(view.type, view.sizes);
  add_copy(builder, view, copy);
  return copy;
}

View padded_with_byte(Builder& builder, const View& x, const Sizes& margins, uint8_t byte) {
  const Sizes whole = with_margins(x.sizes, margins);
  if (whole == x.sizes) return x;
  const View result = builder.allocate(x.type, whole);
  pad_with_byte(builder, x, byte, result, margins);
  return result;
}

void add_actions(const launch::Copy& copy, Builder& builder) { add_copy(builder, copy.from, copy.to); }

void add_actions(const launch::Pad& pad, Builder& builder) {
  if (pad.filler) return pad_by_copies(builder, pad.x, *pad.filler, pad.result, pad.margins);
  pad_with_byte(builder, pad.x, 0, pad.result, pad.margins);
}

}  // namespace tfgraft::native
