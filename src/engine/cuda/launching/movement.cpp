// Launches that move elements. Each moves the widest words that its addresses allow.
#include <algorithm>

#include "engine/cuda/launching/addressing.h"
#include "engine/cuda/launching/launching.h"

namespace tfgraft::native::cuda {
namespace {

Kernel movement_kernel(const char* name) { return {"movement.cuh", name}; }

Grid grid_of_words(int64_t count) { return grid_of_threads(divide_up(count, kWordsOfThread)); }

/// Where both layouts have runs of neighbours, makes them walk through words of several elements. Returns a word's
/// bytes. Two layouts of floats [3,8]{16,1} become [3,2]{4,1}, in words of 16 bytes.
int widen_to_words(std::vector<Layout>& layouts, int64_t width) {
  merge_axes(layouts);
  int word = widest_word({layouts.front().sizes.back() * width});
  for (const Layout& layout : layouts) {
    if (layout.strides.back() != 1) return to_int(width);
    word = widest_word({word, layout.start * width});
    for (int axis = 0; axis + 1 < layout.rank(); ++axis) word = widest_word({word, layout.strides[axis] * width});
  }
  for (Layout& layout : layouts) {
    layout.sizes.back() /= word / width;
    for (int axis = 0; axis + 1 < layout.rank(); ++axis) layout.strides[axis] /= word / width;
  }
  return word;
}

struct CopiedViews {
  /// Without it, zeros are written.
  std::optional<View> from;
  View to;
};

/// At most kMostCopyParts.
void add_copy(const std::vector<CopiedViews>& parts, Builder& builder) {
  CopyArguments sizes{};
  int64_t blocks = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto& [from, to] = parts[i];
    sizes.parts[i].end_block = to_int(blocks);
    if (to.count() == 0) continue;
    std::vector<Layout> layouts{from.value_or(to), to};
    const int word_bytes = widen_to_words(layouts, to.width());
    const int count = to_int(layouts.front().count());
    const Walk walk = *walk_of(layouts);
    blocks += grid_of_words(count).blocks;
    sizes.parts[i] = {to_int(blocks), nullptr, nullptr, word_bytes, count, walk.axes, walk.strides[0], walk.strides[1]};
  }
  builder.add(copy_kernel(), {blocks}, [=](const Addresses& at) {
    CopyArguments all = sizes;
    for (size_t i = 0; i < parts.size(); ++i) {
      all.parts[i].from = at.of(parts[i].from);
      all.parts[i].to = at.of(parts[i].to);
    }
    return all;
  });
}

launch::Copy copy_to_inside(const launch::Pad& pad) {
  Layout inside = inside_of_margins(pad.x.sizes, pad.margins);
  inside.start += pad.result.start;
  return {pad.x, pad.result.with(inside)};
}

}  // namespace

bool takes(const launch::Copy& copy) { return walk_of({copy.from, copy.to}).has_value(); }

void add_calls(const launch::Copy& copy, Builder& builder) {
  const auto& [from, to] = copy;
  add_copy({{from, to}}, builder);
}

/// The copies of a Concat or a Pack write different parts of its result.
size_t count_joining_copies(std::span<const Launch> launches, const Plan& plan) {
  const Launch& first = launches.front();
  if (!first.step || !plan.costs[*first.step].step->is_any_of<step::Concat, step::Pack>()) return 1;
  const auto target_of = [&](const Launch& launch) {
    const auto* copy = std::get_if<launch::Copy>(&launch.kind);
    return copy && launch.step == first.step ? copy->to.buffer : -1;
  };
  size_t count = 1;
  while (count < std::min<size_t>(launches.size(), kMostCopyParts) && target_of(first) >= 0 &&
         target_of(launches[count]) == target_of(first))
    ++count;
  return count;
}

void add_copies(std::span<const Launch> copies, Builder& builder) {
  std::vector<CopiedViews> parts;
  for (const Launch& launch : copies) {
    const auto& [from, to] = std::get<launch::Copy>(launch.kind);
    parts.push_back({from, to});
  }
  add_copy(parts, builder);
}

Kernel copy_kernel() { return movement_kernel("CopyKernel"); }

KernelCall call_of_transfers(size_t kernel, std::span<const Transfer> transfers) {
  CopyArguments all{};
  int64_t blocks = 0;
  for (size_t i = 0; i < transfers.size(); ++i) {
    const auto [to, from, bytes] = transfers[i];
    const int count = to_int(divide_up(bytes, kVectorBytes));
    blocks += grid_of_words(count).blocks;
    all.parts[i] = {to_int(blocks), from, to, kVectorBytes, count, {1}, {{1}}, {{1}}};
  }
  return {kernel, {blocks}, {}, argument_writer([all](const Addresses& /*at*/) { return all; })};
}

bool takes(const launch::Pad& pad) { return takes(copy_to_inside(pad)); }

void add_calls(const launch::Pad& pad, Builder& builder) {
  const auto& [x, filler, result, margins] = pad;
  std::optional<View> repeated;
  if (filler) repeated = filler->with({result.sizes, Sizes(result.rank()), filler->start});
  add_copy({{repeated, result}}, builder);
  add_calls(copy_to_inside(pad), builder);
}

bool takes(const launch::Gather& gather) {
  return is_index(gather.indices.type) && gather.table.rank() == 3 && gather.indices.rank() == 1;
}

void add_calls(const launch::Gather& gather, Builder& builder) {
  const auto& [table, indices, result] = gather;
  const int64_t width = table.width();
  const int word_bytes = widest_word({table.sizes[2] * width, table.start * width, result.start * width});
  const int count = to_int(result.count() * width / word_bytes);
  builder.keep_unpacked(table);
  builder.add(movement_kernel("GatherKernel"), grid_of_words(count), [=](const Addresses& at) {
    return GatherArguments{.table = at.of(table),
                           .indices = at.indices(indices),
                           .result = at.of(result),
                           .fault = at.fault,
                           .table_length = table.sizes[1],
                           .word_bytes = word_bytes,
                           .count = count,
                           .slice_words = divisor_of(table.sizes[2] * width / word_bytes),
                           .index_count = divisor_of(indices.count())};
  });
}

bool takes(const launch::Iota& iota) { return is_index(iota.result.type); }

void add_calls(const launch::Iota& iota, Builder& builder) {
  const auto& [result, start, delta] = iota;
  builder.add(movement_kernel("IotaKernel"), grid_of_threads(result.count()), [=](const Addresses& at) {
    return IotaArguments{at.of(result), result.type == Type::Int64, to_int(result.count()), start, delta};
  });
}

bool takes(const launch::ScatterScalar& scatter) { return is_index(scatter.indices.type); }

void add_calls(const launch::ScatterScalar& scatter, Builder& builder) {
  const auto& [indices, value, result] = scatter;
  builder.add(movement_kernel("ScatterKernel"), grid_of_threads(indices.count()), [=](const Addresses& at) {
    return ScatterArguments{.indices = at.indices(indices),
                            .value = at.of(value),
                            .result = at.of(result),
                            .word_bytes = to_int(value.width()),
                            .count = to_int(indices.count()),
                            .depth = to_int(result.sizes[1]),
                            .inner = divisor_of(result.sizes[2])};
  });
}

bool takes(const launch::ReverseSteps& reverse) { return is_index(reverse.lengths.type); }

void add_calls(const launch::ReverseSteps& reverse, Builder& builder) {
  const auto& [x, lengths, result, row_axis, step_axis] = reverse;
  const int64_t width = x.width();
  const Sizes strides = Layout::dense(x.sizes).strides;
  const int word_bytes =
      widest_word({strides[std::max(row_axis, step_axis)] * width, x.start * width, result.start * width});
  const int64_t count = x.count() * width / word_bytes;
  const Grid grid = grid_of_threads(std::max(count, lengths.count()));
  builder.add(movement_kernel("ReverseStepsKernel"), grid, [=](const Addresses& at) {
    return ReverseStepsArguments{.x = at.of(x),
                                 .lengths = at.indices(lengths),
                                 .result = at.of(result),
                                 .fault = at.fault,
                                 .word_bytes = word_bytes,
                                 .count = to_int(count),
                                 .length_count = to_int(lengths.count()),
                                 .most_length = to_int(x.sizes[step_axis]),
                                 .row_stride = divisor_of(strides[row_axis] * width / word_bytes),
                                 .rows = divisor_of(x.sizes[row_axis]),
                                 .step_stride = divisor_of(strides[step_axis] * width / word_bytes),
                                 .steps = divisor_of(x.sizes[step_axis])};
  });
}

}  // namespace tfgraft::native::cuda
