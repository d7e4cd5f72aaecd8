// Steps that cut tensors apart, join them, or pad them.
#include <algorithm>
#include <numeric>

#include "runtime/native/copying.h"
#include "runtime/native/steps.h"

namespace tfgraft::native {
namespace {

Tensors plan_slice(Planner& planner) {
  const Tensor x = planner.input(0);
  const Sizes begins = planner.ints(1);
  const Sizes sizes = planner.ints(2);
  require(std::ssize(begins) == x.rank() && std::ssize(sizes) == x.rank(), "the bounds do not fit the rank");
  Layout layout = Layout::dense(x.sizes);
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(begins[axis] >= 0 && begins[axis] <= x.sizes[axis], "a slice starts out of range");
    const int64_t rest = x.sizes[axis] - begins[axis];
    require(sizes[axis] >= -1 && sizes[axis] <= rest, "a slice ends out of range");
    layout = layout.sliced(axis, begins[axis], sizes[axis] == -1 ? rest : sizes[axis]);
  }
  planner.count_bytes_read(count_of(layout.sizes) * x.width());
  return {gathered(planner, x, layout)};
}

/// As in Python: a missing bound is the end of the axis, a negative one counts from there, and both are clamped.
Layout python_slice(const Layout& layout, int axis, std::optional<int64_t> begin, std::optional<int64_t> end,
                    int64_t step) {
  const int64_t length = layout.sizes[axis];
  step = std::clamp(step, -length - 1, length + 1);
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = step > 0 ? length : length - 1;
  const auto resolve = [&](int64_t bound) { return std::clamp(bound < 0 ? bound + length : bound, lowest, highest); };
  const int64_t first = begin ? resolve(*begin) : (step > 0 ? lowest : highest);
  const int64_t stop = end ? resolve(*end) : (step > 0 ? highest : lowest);
  const int64_t distance = std::max<int64_t>(step > 0 ? stop - first : first - stop, 0);
  return layout.sliced(axis, first, (distance + std::abs(step) - 1) / std::abs(step), step);
}

/// Each entry of the bounds is an ellipsis, a new axis, a single index or a range, as the masks say.
Tensors plan_strided_slice(Planner& planner) {
  const Tensor x = planner.input(0);
  const Sizes begins = planner.ints(1);
  const Sizes ends = planner.ints(2);
  const Sizes steps = planner.ints(3);
  const auto entries = std::ssize(begins);
  require(entries < 32 && ends.size() == begins.size() && steps.size() == begins.size(), "the bounds differ in length");
  const auto has = [&](const char* mask, int64_t entry) { return (planner.step().number(mask) >> entry & 1) != 0; };
  int64_t skipped = x.rank();
  for (int64_t i = 0; i < entries; ++i) skipped -= has("ellipsis_mask", i) || has("new_axis_mask", i) ? 0 : 1;
  require(skipped >= 0, "there are more indices than axes");

  Layout layout = Layout::dense(x.sizes);
  Sizes sizes;
  int axis = 0;
  const auto take_whole_axes = [&] {
    for (; skipped > 0; --skipped, ++axis) sizes.push_back(x.sizes[axis]);
  };
  for (int64_t i = 0; i < entries; ++i) {
    if (has("ellipsis_mask", i)) {
      take_whole_axes();
    } else if (has("new_axis_mask", i)) {
      sizes.push_back(1);
    } else if (has("shrink_axis_mask", i)) {
      require(steps[i] > 0 && begins[i] >= -x.sizes[axis] && begins[i] < x.sizes[axis], "an index is out of range");
      layout = layout.sliced(axis, begins[i] < 0 ? begins[i] + x.sizes[axis] : begins[i], 1);
      ++axis;
    } else {
      require(steps[i] != 0, "a stride is 0");
      const auto bound = [&](const char* mask, const Sizes& given) {
        return has(mask, i) ? std::nullopt : std::optional(given[i]);
      };
      layout = python_slice(layout, axis, bound("begin_mask", begins), bound("end_mask", ends), steps[i]);
      sizes.push_back(layout.sizes[axis]);
      ++axis;
    }
  }
  take_whole_axes();
  planner.count_bytes_read(count_of(layout.sizes) * x.width());
  return {gathered(planner, x, layout).reshaped(sizes)};
}

Tensors split(Planner& planner, const Tensor& x, int axis, const Sizes& lengths) {
  Tensors parts;
  int64_t begin = 0;
  for (const int64_t length : lengths) {
    require(length >= 0 && length <= x.sizes[axis] - begin, "the parts do not fit the axis");
    parts.push_back(gathered(planner, x, Layout::dense(x.sizes).sliced(axis, begin, length)));
    begin += length;
  }
  require(begin == x.sizes[axis], "the parts do not fill the axis");
  return parts;
}

Tensors plan_split(Planner& planner) {
  const Tensor x = planner.input(1);
  const int axis = axis_of(planner.integer(0), x.rank());
  const int64_t count = std::max(planner.step().output_count, 1);
  return split(planner, x, axis, Sizes(count, x.sizes[axis] / count));
}

Tensors plan_uneven_split(Planner& planner) {
  const Tensor x = planner.input(0);
  const int axis = axis_of(planner.integer(2), x.rank());
  Sizes lengths = planner.ints(1);
  const auto free = std::ranges::find(lengths, -1);
  if (free != lengths.end()) *free = x.sizes[axis] - (std::accumulate(lengths.begin(), lengths.end(), int64_t{0}) + 1);
  return split(planner, x, axis, lengths);
}

Tensors plan_unpack(Planner& planner) {
  const Tensor x = planner.input(0);
  const int axis = axis_of(planner.step().number("axis"), x.rank());
  Tensors parts = split(planner, x, axis, Sizes(planner.step().output_count, 1));
  for (Tensor& part : parts) part.sizes.erase(part.sizes.begin() + axis);
  return parts;
}

Tensor concatenated(Planner& planner, const Tensors& parts, int64_t given_axis) {
  require(!parts.empty(), "there is nothing to join");
  const int axis = axis_of(given_axis, parts.front().rank());
  Sizes sizes = parts.front().sizes;
  sizes[axis] = 0;
  for (const Tensor& part : parts) {
    require(part.sizes.size() == sizes.size(), "the ranks of the inputs differ");
    sizes[axis] += part.sizes[axis];
  }
  const Tensor result = planner.allocate(parts.front().type, sizes);
  int64_t begin = 0;
  for (const Tensor& part : parts) {
    add_copy(planner, part, Layout::dense(part.sizes), result,
             Layout::dense(sizes).sliced(axis, begin, part.sizes[axis]));
    begin += part.sizes[axis];
  }
  return result;
}

Tensors plan_concat(Planner& planner) {
  Tensors parts;
  for (int slot = 0; slot + 1 < planner.input_count(); ++slot) parts.push_back(planner.input(slot));
  return {concatenated(planner, parts, planner.integer(-1))};
}

Tensors plan_pack(Planner& planner) {
  const int64_t axis = planner.step().number("axis");
  Tensors parts;
  for (int slot = 0; slot < planner.input_count(); ++slot) {
    Tensor& part = parts.emplace_back(planner.input(slot));
    part.sizes.insert(part.sizes.begin() + axis_of(axis, part.rank() + 1), 1);
  }
  return {concatenated(planner, parts, axis)};
}

Tensors plan_pad(Planner& planner) {
  const Tensor x = planner.input(0);
  if (planner.input_count() > 2) return {padded(planner, x, planner.ints(1), planner.input(2))};
  return {padded_with_byte(planner, x, planner.ints(1), 0)};
}

/// The inside is copied first. Then each axis mirrors what is there, the margins of the axes before it included.
Tensors plan_mirror_pad(Planner& planner) {
  const Tensor x = planner.input(0);
  const Sizes margins = planner.ints(1);
  // REFLECT does not repeat the element at the edge.
  const int64_t skip = planner.step().text("mode") == "REFLECT" ? 1 : 0;
  Sizes whole;
  Layout filled = inside_of_margins(x.sizes, margins, whole);
  const Tensor result = planner.allocate(x.type, whole);
  add_copy(planner, x, Layout::dense(x.sizes), result, filled);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t before = margins[2L * axis];
    const int64_t after = margins[(2L * axis) + 1];
    const int64_t length = x.sizes[axis];
    require(std::max(before, after) <= length - skip, "a padding is wider than what it mirrors");
    add_copy(planner, result, filled.sliced(axis, skip, before), result, filled.sliced(axis, -1, before, -1));
    add_copy(planner, result, filled.sliced(axis, length - 1 - skip, after, -1), result,
             filled.sliced(axis, length, after));
    filled = filled.sliced(axis, -before, whole[axis]);
  }
  return {result};
}

constexpr StepPlanner kSlicingSteps[] = {
    {"Slice", plan_slice},   {"StridedSlice", plan_strided_slice},
    {"Split", plan_split},   {"SplitV", plan_uneven_split},
    {"Unpack", plan_unpack}, {"ConcatV2", plan_concat},
    {"Pack", plan_pack},     {"Pad", plan_pad},
    {"PadV2", plan_pad},     {"MirrorPad", plan_mirror_pad},
};

}  // namespace

StepFamily slicing_steps() { return kSlicingSteps; }

}  // namespace tfgraft::native
