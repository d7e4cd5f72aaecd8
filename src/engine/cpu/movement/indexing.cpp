// Launches that read or make indices.
#include <cstring>

#include "engine/cpu/launching.h"

namespace tfgraft::native {
namespace {

/// A table as [outer, length, slice], and the number of indices into its middle axis.
struct Lookup {
  int64_t outer;
  int64_t length;
  int64_t slice_bytes;
  int64_t indices;
};

/// Calls `copy(first slice of a table, some indices into it, first slice of the result)` until all are copied.
template <class Index>
void look_up(const Lookup& lookup, const Index* indices, Workers threads, const auto& copy) {
  for (const int64_t index : std::span(indices, lookup.indices)) require_index(index, lookup.length);
  parallel_ranges(threads, lookup.outer * lookup.indices, std::max<int64_t>(lookup.slice_bytes, 16),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t done = begin; done < end;) {
                      const int64_t first = done % lookup.indices;
                      const int64_t count = std::min(end - done, lookup.indices - first);
                      copy(done / lookup.indices * lookup.length, std::span(indices + first, count), done);
                      done += count;
                    }
                  });
}

/// A copy of a fixed size is one instruction.
void copy_words(const char* table, auto indices, char* out) {
  for (const int64_t index : indices) {
    std::memcpy(out, table + (index * sizeof(float)), sizeof(float));
    out += sizeof(float);
  }
}

/// The rows of a large table are seldom in the cache, so later ones are asked for early.
void copy_slices(const char* table, auto indices, int64_t bytes, char* out) {
  constexpr size_t kSlicesAhead = 12;
  constexpr int64_t kMostBytesAhead = 4 * kAlignment;
  for (size_t i = 0; i < indices.size(); ++i, out += bytes) {
    const char* later = table + (indices[std::min(i + kSlicesAhead, indices.size() - 1)] * bytes);
    for (int64_t at = 0; at < std::min(bytes, kMostBytesAhead); at += kAlignment) __builtin_prefetch(later + at);
    std::memcpy(out, table + (indices[i] * bytes), bytes);
  }
}

/// `narrow` is null unless the table is stored so.
template <class Index>
void gather_slices(const launch::Gather& gather, const NarrowWeights* narrow, const Context& context) {
  const View& table = gather.table;
  const int64_t elements = table.sizes[2];
  const int64_t bytes = elements * table.width();
  const Lookup lookup{table.sizes[0], table.sizes[1], bytes, gather.indices.sizes[0]};
  const auto copy = [&](int64_t from, std::span<const Index> some, int64_t to) {
    if (narrow) {
      for (const Index index : some) {
        narrow->widen(table.start + ((from + index) * elements),
                      std::span(context.data<float>(gather.result) + (to++ * elements), elements));
      }
    } else if (bytes == sizeof(float)) {
      copy_words(context.data(table) + (from * bytes), some, context.data(gather.result) + (to * bytes));
    } else {
      copy_slices(context.data(table) + (from * bytes), some, bytes, context.data(gather.result) + (to * bytes));
    }
  };
  look_up(lookup, context.data<Index>(gather.indices), context.threads, copy);
}

}  // namespace

void add_actions(const launch::Gather& gather, Builder& builder) {
  const auto run = gather.indices.type == Type::Int32 ? gather_slices<int32_t> : gather_slices<int64_t>;
  builder.add([=, narrow = builder.narrow(gather.table)](const Context& context) { run(gather, narrow, context); });
}

void add_actions(const launch::Iota& iota, Builder& builder) {
  builder.add([=, count = iota.result.count()](const Context& context) {
    for (int64_t i = 0; i < count; ++i) context.set_index(iota.result, i, iota.start + (i * iota.delta));
  });
}

void add_actions(const launch::ScatterScalar& scatter, Builder& builder) {
  builder.add([=, count = scatter.indices.count()](const Context& context) {
    const int64_t depth = scatter.result.sizes[1];
    const int64_t inner = scatter.result.sizes[2];
    const int64_t width = scatter.value.width();
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = context.index(scatter.indices, i);
      if (index < 0 || index >= depth) continue;
      const int64_t position = (((i / inner * depth) + index) * inner) + (i % inner);
      std::memcpy(context.data(scatter.result) + (position * width), context.data(scatter.value), width);
    }
  });
}

/// Each piece that is copied is all that lies past both axes.
void add_actions(const launch::ReverseSteps& reverse, Builder& builder) {
  const Sizes& sizes = reverse.x.sizes;
  const int64_t piece_axis = std::max(reverse.row_axis, reverse.step_axis) + 1;
  const Layout pieces = Layout::dense(part_of(sizes, 0, piece_axis));
  const int64_t bytes = count_of(part_of(sizes, piece_axis, reverse.x.rank())) * reverse.x.width();
  const int64_t rows = sizes[reverse.row_axis];
  const int64_t steps = sizes[reverse.step_axis];
  builder.add([=](const Context& context) {
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t length = context.index(reverse.lengths, row);
      require(length >= 0 && length <= steps, "ReverseSequence: a length is not within the steps");
    }
    if (bytes == 0) return;
    const int64_t step_stride = pieces.strides[reverse.step_axis];
    parallel_ranges(context.threads, pieces.count(), bytes, [&](int64_t begin, int64_t end) {
      for (int64_t piece = begin; piece < end; ++piece) {
        const int64_t length = context.index(reverse.lengths, piece / pieces.strides[reverse.row_axis] % rows);
        const int64_t step = piece / step_stride % steps;
        const int64_t source_step = step < length ? length - 1 - step : step;
        const int64_t source = piece + ((source_step - step) * step_stride);
        std::memcpy(context.data(reverse.result) + (piece * bytes), context.data(reverse.x) + (source * bytes), bytes);
      }
    });
  });
}

}  // namespace tfgraft::native
