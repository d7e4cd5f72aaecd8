// Ops that pick parts of a tensor.

#include <algorithm>
#include <numeric>

#include "tfgraft/ops/families.h"
#include "tfgraft/ops/kernels.h"
#include "tfgraft/ops/window.h"

namespace tfgraft {
namespace {

/// What a slice takes from one axis of its input.
struct Range {
  Dim begin = 0;
  Dim step = 1;
  Dim size;
  /// kMixes if the axis is dropped.
  int output_axis = kMixes;
  /// Whether a bound is, or might be, computed from the number of rows.
  bool bound_by_rows = false;
};

struct SliceRanges {
  std::vector<Range> ranges;
  Dims dims;

  void keep(Range range) {
    range.output_axis = static_cast<int>(dims.size());
    dims.push_back(range.size);
    ranges.push_back(std::move(range));
  }
};

/// An absent bound is masked, and reaches as far as the axis goes.
Range clamp_range(const Dim& length, const std::optional<Dim>& begin, const std::optional<Dim>& end, const Dim& step) {
  require(step != 0);
  Range range{.begin = Dim(), .step = step};
  range.bound_by_rows = (begin && begin->mentions_batch()) || (end && end->mentions_batch()) || step.mentions_batch();
  if (!step.is_number()) return range;
  const bool forward = step.number() > 0;
  const auto resolve = [&](const std::optional<Dim>& bound, bool at_start) -> Dim {
    const Dim low = forward ? 0 : -1;
    const Dim high = forward ? length : length - 1;
    if (!bound) return at_start == forward ? low : high;
    if (bound->is_number() && length.is_number()) {
      return std::clamp(bound->number() + (bound->number() < 0 ? length.number() : 0), low.number(), high.number());
    }
    if (!forward || !bound->non_negative()) return *bound == length ? high : Dim();
    if ((length - *bound).non_negative()) return *bound;
    return (*bound - length).non_negative() ? length : Dim();
  };
  range.begin = resolve(begin, true);
  const Dim span = (resolve(end, false) - range.begin) * (forward ? 1 : -1);
  if (span.is_number() && span.number() <= 0) {
    range.size = 0;
  } else if (span.non_negative() || span == length) {
    range.size = ceil_div(span, step * (forward ? 1 : -1));
  }
  return range;
}

std::optional<SliceRanges> strided_selection(const Site& site) {
  constexpr size_t kLongestSpec = 32;
  const auto steps = site.in(3).elements();
  if (!steps || steps->size() >= kLongestSpec) return std::nullopt;
  const Dims begins = site.elements(1, steps->size());
  const Dims ends = site.elements(2, steps->size());
  const auto masked = [&](std::string_view mask, size_t i) { return ((site.node.integer(mask) >> i) & 1) != 0; };
  const Dims& input = site.dims(0);
  int64_t skipped = std::ssize(input);
  for (size_t i = 0; i < steps->size(); ++i)
    skipped -= masked("ellipsis_mask", i) || masked("new_axis_mask", i) ? 0 : 1;
  require(skipped >= 0);

  SliceRanges selection;
  const auto keep_skipped = [&] {
    for (; skipped > 0; --skipped) selection.keep({.size = input[selection.ranges.size()]});
  };
  for (size_t i = 0; i < steps->size(); ++i) {
    if (masked("ellipsis_mask", i)) {
      keep_skipped();
    } else if (masked("new_axis_mask", i)) {
      selection.dims.emplace_back(1);
    } else if (const Dim& length = input[selection.ranges.size()]; masked("shrink_axis_mask", i)) {
      const Dim index = begins[i].is_number() && begins[i].number() < 0 ? begins[i] + length : begins[i];
      require(!(index - length).non_negative() && !(-1 - index).non_negative() && !(0 - (*steps)[i]).non_negative());
      selection.ranges.push_back({.begin = index, .size = 1, .bound_by_rows = index.mentions_batch()});
    } else {
      selection.keep(clamp_range(length, masked("begin_mask", i) ? std::nullopt : std::optional(begins[i]),
                                 masked("end_mask", i) ? std::nullopt : std::optional(ends[i]), (*steps)[i]));
    }
  }
  keep_skipped();
  return selection;
}

std::optional<SliceRanges> plain_selection(const Site& site) {
  const Dims& input = site.dims(0);
  const Dims begins = site.elements(1, input.size());
  const Dims sizes = site.elements(2, input.size());
  SliceRanges selection;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    Dim size = sizes[axis] == -1 ? input[axis] - begins[axis] : sizes[axis];
    require(!(-1 - begins[axis]).non_negative() && !(-1 - size).non_negative() &&
            !(begins[axis] + size - input[axis] - 1).non_negative());
    if (sizes[axis] != -1 && !size.non_negative() && size != input[axis]) size = Dim();
    selection.keep({.begin = begins[axis],
                    .size = size,
                    .bound_by_rows = begins[axis].mentions_batch() || sizes[axis].mentions_batch()});
  }
  return selection;
}

template <std::optional<SliceRanges> (*Select)(const Site&)>
constexpr OpEntry slice(std::string_view names) {
  return {.names = names,
          .ranked = {0},
          .shape =
              [](const Site& site) {
                if (const auto selection = Select(site)) site.set(selection->dims);
              },
          .evaluate =
              [](const Site& site, int) {
                const SliceRanges selection = Select(site).value();
                Ints strides = strides_of(site.constant(0).dims());
                Ints sizes;
                int64_t offset = 0;
                for (size_t axis = 0; const Range& range : selection.ranges) {
                  sizes.push_back(range.size.number());
                  offset += range.begin.number() * strides[axis];
                  strides[axis++] *= range.step.number();
                }
                const Tensor part = strided_copy(site.constant(0), sizes, strides, offset);
                return part ? part.reshaped(site.sizes()) : part;
              },
          .moves = {0},
          .follow =
              [](const Site& site, int input, int axis) {
                const auto selection = input == 0 ? Select(site) : std::nullopt;
                if (!selection) return kMixes;
                const Range& range = selection->ranges[axis];
                const bool whole = range.begin == 0 && range.step == 1 && range.size == site.dims(0)[axis];
                const auto bound = std::ranges::count_if(selection->ranges, &Range::bound_by_rows);
                return whole && bound == (range.bound_by_rows ? 1 : 0) ? range.output_axis : kMixes;
              },
          .sizes = {1, 2},
          .precision = Precision::Clear};
}

struct Cut {
  int input;
  int axis;
  Dims lengths;
};

Cut cut_of(const Site& site) {
  const auto parts = site.outputs.size();
  const int input = site.node.op() == op::Split ? 1 : 0;
  const int64_t axis = site.node.op() == op::Unpack ? site.node.integer("axis") : site.scalar(input == 1 ? 0 : 2);
  Cut cut{input, normalize_axis(axis, site.rank(input))};
  const Dim& length = site.dims(input)[cut.axis];
  if (site.node.op() == op::SplitV) {
    cut.lengths = site.constant(1) ? to_dims(site.ints(1)) : site.elements(1, parts);
    require(cut.lengths.size() == parts);
    Dim rest = length;
    for (Dim& each : cut.lengths) {
      if (each.non_negative())
        rest = rest - each;
      else
        each = Dim();
    }
    const auto unknown = [](const Dim& each) { return !each.known(); };
    if (std::ranges::count_if(cut.lengths, unknown) == 1) *std::ranges::find_if(cut.lengths, unknown) = rest;
  } else {
    cut.lengths.assign(parts, site.node.op() == op::Unpack ? 1 : floor_div(length, std::ssize(site.outputs)));
  }
  const Dim total = std::accumulate(cut.lengths.begin(), cut.lengths.end(), Dim(0));
  require(!total.is_number() || !length.is_number() || total == length);
  return cut;
}

constexpr OpEntry splitter(std::string_view names, Slots data, Slots constants) {
  return {.names = names,
          .ranked = data,
          .constants = constants,
          .shape =
              [](const Site& site) {
                const Cut cut = cut_of(site);
                for (int part = 0; part < std::ssize(site.outputs); ++part) {
                  Dims dims = site.dims(cut.input);
                  dims[cut.axis] = cut.lengths[part];
                  if (site.node.op() == op::Unpack) dims.erase(dims.begin() + cut.axis);
                  site.set(std::move(dims), part);
                }
              },
          .evaluate =
              [](const Site& site, int part) {
                const Cut cut = cut_of(site);
                Ints positions(cut.lengths[part].number());
                const Dim start = std::accumulate(cut.lengths.begin(), cut.lengths.begin() + part, Dim(0));
                std::iota(positions.begin(), positions.end(), start.number());
                const Tensor taken = take(site.constant(cut.input), cut.axis, positions);
                return taken ? taken.reshaped(site.sizes(part)) : taken;
              },
          .moves = data,
          .follow =
              [](const Site& site, int input, int axis) {
                const Cut cut = cut_of(site);
                if (input != cut.input || axis == cut.axis) return kMixes;
                return site.node.op() == op::Unpack && axis > cut.axis ? axis - 1 : axis;
              },
          .precision = Precision::Clear};
}

struct Lookup {
  int axis;
  int shared_axes;
};

Lookup lookup_of(const Site& site) {
  if (site.node.op() == op::Gather) return {normalize_axis(0, site.rank(0)), 0};
  const int64_t shared = site.node.integer("batch_dims");
  Lookup lookup{normalize_axis(site.scalar(2), site.rank(0)),
                static_cast<int>(shared < 0 ? shared + site.rank(1) : shared)};
  require(lookup.shared_axes >= 0 && lookup.shared_axes <= std::min(lookup.axis, site.rank(1)));
  return lookup;
}

void gather_shape(const Site& site) {
  const auto [axis, shared_axes] = lookup_of(site);
  const std::span params = site.dims(0);
  require_same_batches(params, site.dims(1), shared_axes);
  site.set(concat({params.first(axis), std::span(site.dims(1)).subspan(shared_axes), params.subspan(axis + 1)}));
}

Tensor gather(const Site& site, int /*output*/) {
  const auto [axis, shared_axes] = lookup_of(site);
  const Ints positions = site.constant(1).ints();
  const auto in_range = [&, axis = axis](int64_t at) { return at >= 0 && at < site.constant(0).dims()[axis]; };
  if (shared_axes != 0 || !std::ranges::all_of(positions, in_range)) return {};
  const Tensor taken = take(site.constant(0), axis, positions);
  return taken ? taken.reshaped(site.sizes()) : taken;
}

int gather_axis(const Site& site, int input, int axis) {
  const Lookup lookup = lookup_of(site);
  if (input == 1) return axis < lookup.shared_axes ? axis : axis - lookup.shared_axes + lookup.axis;
  if (input != 0 || axis == lookup.axis) return kMixes;
  return axis < lookup.axis ? axis : axis + site.rank(1) - lookup.shared_axes - 1;
}

void gather_nd_shape(const Site& site) {
  require(site.rank(1) > 0);
  const Dim& depth = site.dims(1).back();
  if (!depth.is_number()) return;
  require(depth.number() <= site.rank(0));
  site.set(concat({std::span(site.dims(1)).first(site.rank(1) - 1), std::span(site.dims(0)).subspan(depth.number())}));
}

/// The last two axes become the length of the longest diagonal, after the number of diagonals if there are several.
void diagonal_part_shape(const Site& site) {
  const Ints band = site.inputs.size() > 1 ? site.ints(1) : Ints{0};
  require(site.rank(0) >= 2 && !band.empty() && band.front() <= band.back());
  Dims dims(site.dims(0).begin(), site.dims(0).end() - 2);
  if (band.front() != band.back()) dims.emplace_back(band.back() - band.front() + 1);
  const Dim rows = site.dims(0)[site.rank(0) - 2] + std::min<int64_t>(band.back(), 0);
  const Dim columns = site.dims(0).back() - std::max<int64_t>(band.front(), 0);
  if ((columns - rows).non_negative()) {
    dims.push_back(rows);
  } else {
    dims.push_back((rows - columns).non_negative() ? columns : Dim());
  }
  site.set(std::move(dims));
}

constexpr OpEntry gatherer(std::string_view names, Slots constants) {
  return {.names = names,
          .trait = Trait::Lookup,
          .ranked = {0, 1},
          .constants = constants,
          .shape = gather_shape,
          .evaluate = gather,
          .moves = {0},
          .follow = gather_axis,
          .precision = Precision::Clear};
}

constexpr OpEntry kSlicingOps[] = {
    slice<strided_selection>("StridedSlice"),
    slice<plain_selection>("Slice"),
    splitter("Split", {1}, {0}),
    splitter("SplitV", {0}, {2}),
    splitter("Unpack", {0}, {}),
    gatherer("Gather", {}),
    gatherer("GatherV2", {2}),
    {.names = "GatherNd",
     .trait = Trait::Lookup,
     .ranked = {0, 1},
     .shape = gather_nd_shape,
     .follow = [](const Site& site, int input,
                  int axis) { return input == 1 && axis + 1 < site.rank(1) ? axis : kMixes; },
     .precision = Precision::Clear},
    {.names = "MatrixDiagPart", .ranked = {0}, .shape = diagonal_part_shape},
    {.names = "MatrixDiagPartV2 MatrixDiagPartV3", .ranked = {0}, .constants = {1}, .shape = diagonal_part_shape},
};

}  // namespace

std::optional<Window> window_of(const Site& site, int output) {
  const Node& node = site.node;
  if (node.op().is_any({op::Split, op::SplitV, op::Unpack})) {
    const Cut cut = cut_of(site);
    const auto lengths = to_numbers(cut.lengths);
    if (!lengths) return std::nullopt;
    return Window{node.input(cut.input), cut.axis, std::reduce(lengths->begin(), lengths->begin() + output),
                  (*lengths)[output]};
  }
  if (!node.op().is_any({op::StridedSlice, op::Slice})) return std::nullopt;
  const auto selection = node.op() == op::Slice ? plain_selection(site) : strided_selection(site);
  if (!selection) return std::nullopt;
  std::optional<Window> window;
  for (int axis = 0; axis < site.rank(0); ++axis) {
    const Range& range = selection->ranges[axis];
    const Dim& length = site.dims(0)[axis];
    if (range.begin == 0 && range.step == 1 && range.size == length) continue;
    if (window || range.step != 1 || !to_numbers({length, range.begin, range.size})) return std::nullopt;
    window = {node.input(0), axis, range.begin.number(), range.size.number()};
  }
  return window;
}

OpFamily slicing_ops() { return kSlicingOps; }

}  // namespace tfgraft
