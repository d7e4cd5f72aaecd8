// Steps that read or make indices.
#include <cstring>

#include "runtime/native/copying.h"
#include "runtime/native/pool.h"
#include "runtime/native/steps.h"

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
void look_up(const Lookup& lookup, const Index* indices, int threads, const auto& copy) {
  for (const Index index : std::span(indices, lookup.indices)) require_index(index, lookup.length);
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
void gather(const Lookup& lookup, const char* table, const NarrowWeights* narrow, const Index* indices, char* out,
            int threads) {
  const int64_t bytes = lookup.slice_bytes;
  look_up(lookup, indices, threads, [=](int64_t from, std::span<const Index> some, int64_t to) {
    if (narrow) {
      const int64_t floats = bytes / width_of(Type::Float32);
      for (const Index index : some)
        narrow->widen((from + index) * floats, std::span(reinterpret_cast<float*>(out) + (to++ * floats), floats));
    } else if (bytes == sizeof(float)) {
      copy_words(table + (from * bytes), some, out + (to * bytes));
    } else {
      copy_slices(table + (from * bytes), some, bytes, out + (to * bytes));
    }
  });
}

Tensors plan_gather(Planner& planner) {
  const Tensor table = planner.stored(0);
  const Tensor indices = planner.indices(1);
  const int axis = axis_of(planner.input_count() > 2 ? planner.integer(2) : 0, table.rank());
  const Sizes before = part_of(table.sizes, 0, axis);
  const Sizes after = part_of(table.sizes, axis + 1, table.rank());
  const Tensor result = planner.allocate(table.type, joined({before, indices.sizes, after}));
  // TensorFlow checks no index if there is nothing to copy.
  if (result.count() == 0) return {result};
  planner.count_bytes_read(result.count() * result.width());
  const Lookup lookup{count_of(before), table.sizes[axis], count_of(after) * table.width(), indices.count()};
  planner.add([=, narrow = planner.narrow(table)](const Frame& frame) {
    if (indices.type == Type::Int32)
      return gather(lookup, frame.data(table), narrow, frame.data<int32_t>(indices), frame.data(result), frame.threads);
    gather(lookup, frame.data(table), narrow, frame.data<int64_t>(indices), frame.data(result), frame.threads);
  });
  return {result};
}

Tensors plan_range(Planner& planner) {
  const Type type = planner.input(0).type;
  const int64_t start = planner.integer(0);
  const int64_t limit = planner.integer(1);
  const int64_t delta = planner.integer(2);
  require(delta != 0 && (delta > 0 ? start <= limit : start >= limit), "the range does not lead to its limit");
  // Unsigned, since the distance may be past the largest int64.
  const auto distance = static_cast<uint64_t>(delta > 0 ? limit - start : start - limit);
  const auto stride = static_cast<uint64_t>(delta > 0 ? delta : -delta);
  const auto count = static_cast<int64_t>((distance / stride) + (distance % stride == 0 ? 0 : 1));
  const Tensor result = planner.allocate(type, {count});
  planner.add([=](const Frame& frame) {
    for (int64_t i = 0; i < count; ++i) {
      if (type == Type::Int32) {
        frame.data<int32_t>(result)[i] = static_cast<int32_t>(start + (i * delta));
      } else {
        frame.data<int64_t>(result)[i] = start + (i * delta);
      }
    }
  });
  return {result};
}

/// An index out of range gives a row that is all off.
Tensors plan_one_hot(Planner& planner) {
  const Tensor indices = planner.indices(0);
  const int64_t depth = planner.integer(1);
  const Tensor on = planner.input(2).reshaped({});
  const Tensor off = planner.input(3).reshaped({});
  const int axis = axis_of(planner.step().number("axis"), indices.rank() + 1);
  const Sizes after = part_of(indices.sizes, axis, indices.rank());
  const Tensor result = planner.allocate(on.type, joined({part_of(indices.sizes, 0, axis), {depth}, after}));
  add_copy(planner, off, Layout().broadcast(result.sizes), result, Layout::dense(result.sizes));
  planner.add([=, count = indices.count(), inner = count_of(after)](const Frame& frame) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = frame.index(indices, i);
      if (index < 0 || index >= depth) continue;
      const int64_t position = (((i / inner * depth) + index) * inner) + (i % inner);
      std::memcpy(frame.data(result) + (position * on.width()), frame.data(on), on.width());
    }
  });
  return {result};
}

/// Reverses the first `lengths[row]` steps of each row. Each piece that is copied is all that lies past both axes.
Tensors plan_reverse_sequence(Planner& planner) {
  const Tensor x = planner.input(0);
  const Tensor lengths = planner.indices(1);
  const int64_t row_axis = planner.step().number("batch_dim");
  const int64_t step_axis = planner.step().number("seq_dim");
  const int64_t piece_axis = std::max(row_axis, step_axis) + 1;
  constexpr int kMostAxes = 5;
  require(
      std::min(row_axis, step_axis) >= 0 && row_axis != step_axis && piece_axis <= x.rank() && x.rank() <= kMostAxes,
      "the axes do not fit the input");
  require(lengths.sizes == Sizes{x.sizes[row_axis]}, "there is not one length for each row");
  const Layout pieces = Layout::dense(part_of(x.sizes, 0, piece_axis));
  const int64_t bytes = count_of(part_of(x.sizes, piece_axis, x.rank())) * x.width();
  const Tensor result = planner.allocate(x.type, x.sizes);
  planner.add([=](const Frame& frame) {
    for (int64_t row = 0; row < x.sizes[row_axis]; ++row)
      require(frame.index(lengths, row) >= 0 && frame.index(lengths, row) <= x.sizes[step_axis],
              "ReverseSequence: a length is not within the steps");
    if (bytes == 0) return;
    parallel_ranges(frame.threads, count_of(pieces.sizes), bytes, [&](int64_t begin, int64_t end) {
      for (int64_t piece = begin; piece < end; ++piece) {
        const int64_t length = frame.index(lengths, piece / pieces.strides[row_axis] % x.sizes[row_axis]);
        const int64_t step = piece / pieces.strides[step_axis] % x.sizes[step_axis];
        const int64_t source_step = step < length ? length - 1 - step : step;
        const int64_t source = piece + ((source_step - step) * pieces.strides[step_axis]);
        std::memcpy(frame.data(result) + (piece * bytes), frame.data(x) + (source * bytes), bytes);
      }
    });
  });
  return {result};
}

constexpr StepPlanner kIndexingSteps[] = {{"Gather", plan_gather},
                                          {"GatherV2", plan_gather},
                                          {"Range", plan_range},
                                          {"OneHot", plan_one_hot},
                                          {"ReverseSequence", plan_reverse_sequence}};

}  // namespace

StepFamily indexing_steps() { return kIndexingSteps; }

}  // namespace tfgraft::native
